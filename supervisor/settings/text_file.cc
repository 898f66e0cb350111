#include "supervisor/settings/text_file.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "shared/base/fd.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"

namespace bulkhead::supervisor {
namespace {

constexpr size_t kFileBytesMax = 1 << 20;

}  // namespace

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  std::array<char, 8192> block{};
  while (bytes.size() <= kFileBytesMax) {
    const ssize_t count = file.valid() ? read(file.get(), block.data(), block.size()) : -1;
    if (count < 0) {
      const absl::StatusCode code = errno == ENOENT   ? absl::StatusCode::kNotFound
                                    : errno == EACCES ? absl::StatusCode::kPermissionDenied
                                                      : absl::StatusCode::kFailedPrecondition;
      return absl::Status(code, ErrnoError("cannot read " + Quote(path)).message());
    }
    if (count == 0) return bytes;
    bytes.append(block.data(), count);
  }
  return absl::InvalidArgumentError(Quote(path) + " is over 1 MiB, too large to be settings");
}

absl::StatusOr<std::string> CleanText(const std::string& path, const std::string& bytes) {
  // Files that were joined have a byte-order mark in the middle.
  std::string text =
      absl::StrReplaceAll(bytes, {{"\xef\xbb\xbf", ""}, {"\r\n", "\n"}, {"\r", "\n"}});
  const auto control = std::find_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  if (control != text.end()) {
    return absl::InvalidArgumentError(Place(path, 1 + std::count(text.begin(), control, '\n')) +
                                      ": a control character; save the file as UTF-8 text");
  }
  return text;
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  const absl::StatusOr<std::string> bytes = ReadSmallFile(path);
  RETURN_IF_ERROR(bytes.status());
  size_t number = 0;
  for (const absl::string_view line : absl::StrSplit(*bytes, '\n')) {
    ++number;
    if (!IsUtf8(ToStd(line)))
      return absl::InvalidArgumentError(Place(path, number) +
                                        ": not valid UTF-8; save the file as UTF-8");
  }
  return CleanText(path, *bytes);
}

std::string Place(const std::string& path, size_t line) {
  return absl::StrCat(absl::Utf8SafeCHexEscape(path), ":", line);
}

absl::Status CheckForPasteErrors(std::string_view value) {
  for (const std::string_view mark : {"\u201c", "\u201d", "\u201e", "\u2018", "\u2019"}) {
    if (value.starts_with(mark))
      return absl::InvalidArgumentError("the value is in curly quotes; use straight ones");
  }
  for (const std::string_view space : {"\u00a0", "\u200b", "\u202f", "\u3000"}) {
    if (value.starts_with(space) || value.ends_with(space))
      return absl::InvalidArgumentError(
          "the value starts or ends with an invisible character, such as a no-break space");
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::supervisor
