find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/bundle_generated.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${FLATC} --cpp --gen-object-api --scoped-enums
          -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/bundle.fbs
  DEPENDS bundle.fbs)

add_library(attn_bundle STATIC BundleFile.cpp Validate.cpp ${generated})
target_include_directories(attn_bundle PUBLIC
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR};${CMAKE_CURRENT_SOURCE_DIR}/../include>")
target_include_directories(attn_bundle SYSTEM PUBLIC
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR};${FLATBUFFERS_INCLUDE_DIR};${XXHASH_INCLUDE_DIR}>")
target_compile_definitions(attn_bundle PRIVATE XXH_INLINE_ALL)
set_target_properties(attn_bundle PROPERTIES CXX_VISIBILITY_PRESET hidden)
