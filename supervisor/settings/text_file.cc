#include "supervisor/settings/text_file.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

#include "shared/base/fd.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"

namespace bulkhead::supervisor {
namespace {

constexpr size_t kFileBytesMax = 1 << 20;

absl::StatusOr<std::string> ReadBytes(const std::string& path) {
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

bool ConvertFromUtf16(std::string& text) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return false;
  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  size_t in_left = text.size();
  size_t out_left = converted.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text = converted.substr(0, converted.size() - out_left);
  return in_left == 0;
}

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  absl::StatusOr<std::string> bytes = ReadBytes(path);
  RETURN_IF_ERROR(bytes.status());
  std::string text = *std::move(bytes);
  if ((text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) && !ConvertFromUtf16(text))
    return absl::InvalidArgumentError(Quote(path) + " is not valid UTF-16; save it as UTF-8");
  // Files that were joined have a mark in the middle.
  text = absl::StrReplaceAll(text, {{"\xef\xbb\xbf", ""}, {"\r\n", "\n"}, {"\r", "\n"}});
  const auto control = std::find_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  if (control != text.end()) {
    return absl::InvalidArgumentError(Place(path, 1 + std::count(text.begin(), control, '\n')) +
                                      ": a control character; save the file as UTF-8 text");
  }
  return text;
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
