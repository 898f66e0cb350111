#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// Keys, names and values, which may be any bytes, in reports.
namespace bulkhead::ctl {

// As it is if it is plain text, and otherwise quoted.
std::string Printable(std::string_view bytes);
// `lead` and then `text`, with a newline. The middle of `text` gives way to the terminal's width.
std::string FitLine(const std::string& lead, const std::string& text);
// Sets `name` if the bytes are UTF-8, and otherwise `name`_base64.
void SetBytes(nlohmann::ordered_json& object, const std::string& name, const std::string& bytes);

}  // namespace bulkhead::ctl
