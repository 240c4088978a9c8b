# Finds LLVM and MLIR, and defines how the compiler's code is built.

if(NOT MLIR_DIR)
  find_program(ATTN_LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
  execute_process(COMMAND ${ATTN_LLVM_CONFIG} --prefix
    OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND CMAKE_PREFIX_PATH ${llvm_prefix})
endif()
find_package(MLIR 22.1 REQUIRED CONFIG)
find_package(LLD REQUIRED CONFIG HINTS ${MLIR_DIR}/../lld)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})

add_custom_target(attn-generated)
add_custom_target(attn-reference-parts)

# Runs mlir-tblgen on `source`, a file of this directory, with the given flags.
function(attn_tablegen output source)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed
            -o ${path} -d ${path}.d
    DEPENDS ${source} DEPFILE ${path}.d
    COMMENT "Generating ${output}")
  string(MAKE_C_IDENTIFIER "generate_${output}" target)
  add_custom_target(${target} DEPENDS ${path})
  if(output MATCHES "\\.md$")
    add_dependencies(attn-reference-parts ${target})
  else()
    add_dependencies(attn-generated ${target})
  endif()
endfunction()

# Every MLIR archive names the shared LLVM library as a dependency, so a static
# link has to name the archives as plain files.
function(attn_static_archives result)
  set(pending ${ARGN})
  set(archives "")
  while(pending)
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.+)>$" "\\1" library "${library}")
    if(TARGET "${library}" AND NOT "$<TARGET_FILE:${library}>" IN_LIST archives)
      get_target_property(kind ${library} TYPE)
      if(kind STREQUAL "STATIC_LIBRARY")
        list(APPEND archives "$<TARGET_FILE:${library}>")
        get_property(needs TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
        list(APPEND pending ${needs})
      endif()
    endif()
  endwhile()
  set(${result} -Wl,--start-group ${archives} -Wl,--end-group PARENT_SCOPE)
endfunction()

add_library(attn_mlir INTERFACE)
target_include_directories(attn_mlir INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(attn_mlir SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
# libstdc++ 12's stable_sort calls a function that it has deprecated itself.
target_compile_options(attn_mlir INTERFACE -fno-exceptions -Wno-deprecated-declarations)
if(ATTN_STATIC_TOOLS)
  attn_static_archives(archives
    MLIRArithToLLVM MLIRArithTransforms MLIRBuiltinToLLVMIRTranslation
    MLIRControlFlowToLLVM MLIRConvertToLLVMPass MLIRFuncToLLVM
    MLIRGPUToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRLspServerLib
    MLIRMathToLLVM MLIRMathTransforms MLIRMemRefToLLVM MLIRMemRefTransforms
    MLIRNVVMToLLVM MLIRNVVMToLLVMIRTranslation MLIROptLib MLIRParser
    MLIRReconcileUnrealizedCasts MLIRSCFToControlFlow MLIRSCFTransforms
    MLIRTargetLLVMIRExport MLIRTransforms MLIRUBToLLVM MLIRVectorToLLVMPass
    LLVMDTLTO LLVMFrontendOpenMP LLVMLTO LLVMNVPTXCodeGen LLVMOption LLVMPasses
    LLVMSupportLSP LLVMX86AsmParser LLVMX86CodeGen lldELF)
  find_library(ATTN_LIBZ libz.a REQUIRED)
  find_library(ATTN_LIBZSTD libzstd.a REQUIRED)
  target_link_libraries(attn_mlir INTERFACE ${archives} ${ATTN_LIBZ} ${ATTN_LIBZSTD})
  target_link_options(attn_mlir INTERFACE
    -Wl,--gc-sections -s -static-libstdc++ -static-libgcc)
  # lld initialises every back end, for an LTO that attnc never asks for. Point
  # those calls at a harmless one, so that the back ends stay out of the tools.
  set(unused ${LLVM_TARGETS_TO_BUILD})
  list(REMOVE_ITEM unused NVPTX X86)
  foreach(target IN LISTS unused)
    foreach(part IN ITEMS AsmParser AsmPrinter Target TargetInfo TargetMC)
      target_link_options(attn_mlir INTERFACE
        -Wl,--defsym=LLVMInitialize${target}${part}=LLVMInitializeX86TargetInfo)
    endforeach()
  endforeach()
else()
  target_link_libraries(attn_mlir INTERFACE lldELF MLIR LLVM)
endif()

# Parsing MLIR's headers is most of the time that a file takes to compile.
add_library(attn_precompiled OBJECT ${PROJECT_SOURCE_DIR}/lib/Precompiled.cpp)
target_link_libraries(attn_precompiled PRIVATE attn_mlir)
target_precompile_headers(attn_precompiled PRIVATE
  ${PROJECT_SOURCE_DIR}/lib/Precompiled.h)

function(attn_use_mlir target)
  target_link_libraries(${target} PUBLIC $<BUILD_INTERFACE:attn_mlir>)
  target_precompile_headers(${target} REUSE_FROM attn_precompiled)
  add_dependencies(${target} attn-generated)
endfunction()

function(attn_add_tool name)
  add_executable(${name} ${ARGN})
  # The precompiled header is position-independent code, not executable code.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  target_link_libraries(${name} PRIVATE attn_compiler)
  attn_use_mlir(${name})
endfunction()
