//===- BundleFile.cpp - Reading and writing bundles -----------------------===//

#include "BundleFile.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

using namespace attn::bundle;
using std::to_string;

namespace {
constexpr std::array<uint8_t, 8> magic = {'A', 'T', 'T', 'N',
                                          'B', 'N', 'D', 'L'};

struct Header {
  std::array<uint8_t, 8> magic;
  uint64_t version;
  uint64_t payloadBytes;
  /// XXH3-64 of the payload.
  uint64_t checksum;
};
static_assert(sizeof(Header) == 32);
static_assert(std::endian::native == std::endian::little);
} // namespace

std::vector<uint8_t> attn::bundle::serialize(const BundleT &bundle) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Bundle::Pack(builder, &bundle));
  const uint8_t *payload = builder.GetBufferPointer();
  size_t size = builder.GetSize();
  Header header{magic, formatVersion, size, XXH3_64bits(payload, size)};

  std::vector<uint8_t> file(sizeof(header) + size);
  std::memcpy(file.data(), &header, sizeof(header));
  std::memcpy(file.data() + sizeof(header), payload, size);
  return file;
}

/// What is wrong with the header; if nothing, it is in `header`.
static std::string readHeader(std::span<const uint8_t> file, Header &header) {
  if (file.empty())
    return "not a bundle: it is empty";
  if (!std::ranges::equal(
          file.first(std::min(file.size(), magic.size())),
          std::span(magic).first(std::min(file.size(), magic.size()))))
    return "not a bundle: it does not start with 'ATTNBNDL'";
  if (file.size() < sizeof(Header))
    return "the bundle is cut short: its " + to_string(file.size()) +
           " bytes do not hold a header";

  std::memcpy(&header, file.data(), sizeof(header));
  if (header.version > formatVersion)
    return "the bundle has format version " + to_string(header.version) +
           ", which is newer than this runtime's " + to_string(formatVersion);
  if (header.version == 0)
    return "the bundle is corrupt: there is no format version 0";
  if (header.payloadBytes >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return "the bundle is corrupt: it exceeds the format's limit of 2 GiB";
  return {};
}

static std::string checkLength(const Header &header, uint64_t payloadBytes) {
  if (payloadBytes < header.payloadBytes)
    return "the bundle is cut short: it has " + to_string(payloadBytes) +
           " of its " + to_string(header.payloadBytes) + " payload bytes";
  if (payloadBytes > header.payloadBytes)
    return "the bundle is corrupt: more bytes follow its end";
  return {};
}

/// What is wrong with the header or the payload's integrity; empty if nothing.
static std::string findDamage(std::span<const uint8_t> file) {
  Header header;
  if (std::string damage = readHeader(file, header); !damage.empty())
    return damage;
  std::span<const uint8_t> payload = file.subspan(sizeof(header));
  if (std::string damage = checkLength(header, payload.size()); !damage.empty())
    return damage;
  if (XXH3_64bits(payload.data(), payload.size()) != header.checksum)
    return "the bundle is corrupt: its checksum does not match";
  return {};
}

/// FlatBuffers' verifier checks the alignment of a vector's length only, which
/// is too little for the vectors of 8-byte numbers.
static bool hasAlignedShapes(const Bundle &bundle) {
  auto isAligned = [](const flatbuffers::Vector<int64_t> *numbers) {
    return !numbers || numbers->size() == 0 ||
           reinterpret_cast<uintptr_t>(numbers->Data()) % alignof(int64_t) == 0;
  };
  auto all = [](const auto *tables, auto predicate) {
    return !tables || std::all_of(tables->begin(), tables->end(), predicate);
  };
  return all(bundle.functions(), [&](const Function *function) {
    return all(function->arguments(), [&](const Argument *argument) {
      return isAligned(argument->shape()) && isAligned(argument->strides());
    });
  });
}

std::unique_ptr<BundleT> attn::bundle::parse(std::span<const uint8_t> file,
                                             std::string &error) {
  error = findDamage(file);
  if (!error.empty())
    return nullptr;

  // FlatBuffers reads in place, and the caller's bytes may not be aligned.
  std::vector<uint8_t> payload(file.begin() + sizeof(Header), file.end());
  // Unpacking copies a table for each reference, so allow no more than fit.
  constexpr flatbuffers::uoffset_t maxDepth = 8, smallestTable = 4;
  flatbuffers::Verifier verifier(payload.data(), payload.size(), maxDepth,
                                 payload.size() / smallestTable);
  if (!VerifyBundleBuffer(verifier) ||
      !hasAlignedShapes(*GetBundle(payload.data()))) {
    error = "the bundle is corrupt: its tables are malformed";
    return nullptr;
  }
  std::unique_ptr<BundleT> bundle = UnPackBundle(payload.data());
  if (!validate(*bundle, error)) {
    error = "the bundle is invalid: " + error;
    return nullptr;
  }
  return bundle;
}

/// What the header and the size of a file show to be wrong with it, before its
/// payload is read.
static std::string checkSize(std::span<const uint8_t> start,
                             const struct stat &status, Header &header) {
  // Nothing else tells whether a pipe or a device will end.
  constexpr uint64_t maxStreamedMiB = 256;
  if (std::string damage = readHeader(start, header); !damage.empty())
    return damage;
  if (S_ISREG(status.st_mode))
    return checkLength(header, status.st_size - sizeof(header));
  if (header.payloadBytes > maxStreamedMiB << 20)
    return "a bundle of more than " + to_string(maxStreamedMiB) +
           " MiB must be a regular file";
  return {};
}

std::unique_ptr<BundleT> attn::bundle::read(const char *path,
                                            std::error_code &unreadable,
                                            std::string &error) {
  auto cannotRead = [&] {
    unreadable = {errno, std::generic_category()};
    return nullptr;
  };
  std::unique_ptr<FILE, int (*)(FILE *)> stream(fopen(path, "rbe"), fclose);
  struct stat status{};
  if (!stream || fstat(fileno(stream.get()), &status) != 0)
    return cannotRead();
  std::array<uint8_t, sizeof(Header)> start{};
  size_t size = fread(start.data(), 1, start.size(), stream.get());
  if (ferror(stream.get()))
    return cannotRead();
  Header header;
  error = checkSize({start.data(), size}, status, header);
  if (!error.empty())
    return nullptr;

  // One more byte shows whether any follow. In the tools, a failed `new`
  // aborts.
  size_t rest = header.payloadBytes + 1;
  std::unique_ptr<uint8_t, void (*)(void *)> file(
      static_cast<uint8_t *>(malloc(size + rest)), free);
  if (!file)
    return cannotRead();
  std::ranges::copy(start, file.get());
  size += fread(file.get() + size, 1, rest, stream.get());
  if (ferror(stream.get()))
    return cannotRead();
  return parse({file.get(), size}, error);
}
