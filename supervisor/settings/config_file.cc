#include "supervisor/settings/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "supervisor/settings/flag_values.h"
#include "supervisor/settings/text_file.h"
#include "supervisor/settings/unknown_keys.h"

namespace bulkhead::supervisor {
namespace {

// etcd nests most of the discovery keys in this section. They are accepted without it too.
constexpr const char* kDiscoveryClient = "discovery-config.client.";

constexpr size_t kSectionsMax = 200;

std::vector<YAML::Node> ItemsOf(const YAML::Node& node) {
  return node.IsSequence() ? node.as<std::vector<YAML::Node>>() : std::vector{node};
}

// Finds the first line of a document that is not empty.
struct ContentFinder : YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  void OnScalar(Mark mark, Text /*tag*/, Anchor /*anchor*/, Text /*value*/) override {
    if (line == 0) line = mark.line + 1;
  }
  void OnDocumentStart(Mark /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark /*mark*/, Anchor /*anchor*/) override {}
  void OnAlias(Mark /*mark*/, Anchor /*anchor*/) override {}
  void OnSequenceStart(Mark /*mark*/, Text /*tag*/, Anchor /*anchor*/, Style /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark /*mark*/, Text /*tag*/, Anchor /*anchor*/, Style /*style*/) override {}
  void OnMapEnd() override {}

  int line = 0;
};

// Adds to yaml-cpp's terse message the line's key, and any cause that an editor does not show.
std::string Explain(const std::string& text, size_t index) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  if (index >= lines.size()) return {};
  const std::string& line = lines[index];
  const absl::string_view rest = absl::StripLeadingAsciiWhitespace(line);
  const size_t end = rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-");
  std::string more;
  if (end > 0 && end < rest.size() && rest[end] == ':')
    absl::StrAppend(&more, " at ", rest.substr(0, end));
  if (line.find('\t') < line.size() - rest.size()) return more + "; indent with spaces, not tabs";
  if ((line + lines[index == 0 ? 0 : index - 1]).find("\u00a0") != std::string::npos)
    return more + "; there is a no-break space on this line or the one before";
  return more;
}

class Reader {
 public:
  Reader(const std::string& path, Warnings& warnings) : path_(path), warnings_(warnings) {}

  absl::StatusOr<RawSettings> Read(const std::string& text) {
    try {
      RETURN_IF_ERROR(CheckOneDocument(text));
      const YAML::Node root = YAML::Load(text);
      RETURN_IF_ERROR(CheckQuotesClosed(text));
      if (!root.IsNull() && !root.IsMap())
        return absl::InvalidArgumentError(PlaceOf(root) +
                                          ": expected lines of the form key: value");
      RETURN_IF_ERROR(ReadSection(root, ""));
    } catch (const YAML::Exception& error) {
      const size_t line = std::max(error.mark.line, 0);
      return absl::InvalidArgumentError(absl::StrCat(
          Place(path_, line + 1), ": not valid YAML: ", Quote(error.msg), Explain(text, line)));
    }
    for (const RawSetting& unknown : unknown_)
      RETURN_IF_ERROR(JudgeUnknownKey(unknown, settings_, warnings_));
    if (settings_.empty())
      warnings_.push_back(Quote(path_) + " holds no setting, so all have their defaults");
    return settings_;
  }

 private:
  std::string PlaceOf(const YAML::Node& node) const { return Place(path_, node.Mark().line + 1); }

  static absl::Status Error(const RawSetting& setting, absl::string_view problem) {
    return absl::InvalidArgumentError(absl::StrCat(setting.Source(), ": ", problem));
  }

  // YAML::Load drops what follows the first document, and LoadAll never ends on a stray comma.
  absl::Status CheckOneDocument(const std::string& text) const {
    constexpr int kDocumentsMax = 4;
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (int index = 0; index < kDocumentsMax; ++index) {
      ContentFinder finder;
      if (!parser.HandleNextDocument(finder)) return absl::OkStatus();
      if (index > 0 && finder.line > 0) {
        return absl::InvalidArgumentError(
            Place(path_, finder.line) +
            ": a second YAML document starts here; check the indentation, and remove any ---");
      }
    }
    return absl::InvalidArgumentError(Quote(path_) +
                                      " is not one YAML document; look for a stray comma or ---");
  }

  // yaml-cpp misses a quote that is never closed if a newline ends the text, and takes the rest of
  // the file for the value. So parse it again with more after that newline. In any encoding, these
  // four bytes are neither a quote nor white space.
  absl::Status CheckQuotesClosed(const std::string& text) const {
    try {
      YAML::Load(text + "####");
    } catch (const YAML::Exception& error) {
      if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR)
        return absl::InvalidArgumentError(Quote(path_) + ": not valid YAML: a quote is not closed");
    }
    return absl::OkStatus();
  }

  // `is_merged` is for the mappings of YAML's "<<", whose keys yield to any others.
  absl::Status ReadSection(const YAML::Node& section, const std::string& prefix,
                           bool is_merged = false) {
    // Aliases can make a file's tree endless.
    if (++sections_ > kSectionsMax)
      return absl::InvalidArgumentError(PlaceOf(section) + ": too many sections");
    std::vector<YAML::Node> merged;
    for (const auto& entry : section) {
      if (entry.first.Scalar() == "<<") {
        for (const YAML::Node& each : ItemsOf(entry.second)) merged.push_back(each);
        continue;
      }
      // Go's decoder ignores case.
      const std::string key = prefix + absl::AsciiStrToLower(entry.first.Scalar());
      const std::string quoted = Quote(key);
      RawSetting setting{quoted.substr(1, quoted.size() - 2), PlaceOf(entry.first), ""};
      const std::string dotted =
          absl::StrReplaceAll(key + ".", {{kDiscoveryClient, "discovery-config."}});
      const std::string known = dotted.substr(0, dotted.size() - 1);
      const bool is_alias = key + "." == kDiscoveryClient;
      if (const auto [first, is_new] = places_.try_emplace(is_alias ? key : known, setting.place);
          !is_new) {
        if (is_merged) continue;
        const std::string twice = "it is given twice, first at " + first->second;
        if (IsSensitiveKey(known) || entry.second.IsMap()) return Error(setting, twice);
        warnings_.push_back(
            absl::StrCat(setting.Source(), ": ", twice, ", and the last one counts"));
      }
      if (const Flag* flag = Find([&](const Flag& each) { return each.YamlKey() == known; })) {
        RETURN_IF_ERROR(ReadValue(*flag, entry.second, setting));
      } else if (Find([&](const Flag& each) { return each.YamlKey().starts_with(dotted); }) ==
                 nullptr) {
        RETURN_IF_ERROR(ReadUnknown(entry.second, key, setting));
      } else if (entry.second.IsMap()) {
        RETURN_IF_ERROR(ReadSection(entry.second, key + "."));
      } else if (!entry.second.IsNull() &&
                 (!entry.second.IsScalar() || !entry.second.Scalar().empty())) {
        return Error(setting, "expected indented keys below it");
      }
    }
    for (const YAML::Node& each : merged) {
      if (!each.IsMap())
        return absl::InvalidArgumentError(PlaceOf(each) + ": << expects a mapping");
      RETURN_IF_ERROR(ReadSection(each, prefix, /*is_merged=*/true));
    }
    return absl::OkStatus();
  }

  template <typename Test>
  static const Flag* Find(Test test) {
    const auto found = std::find_if(FlagTable().begin(), FlagTable().end(), test);
    return found == FlagTable().end() ? nullptr : &*found;
  }

  // A misspelt section is judged by the keys in it.
  absl::Status ReadUnknown(const YAML::Node& node, const std::string& key, RawSetting setting) {
    if (node.IsMap()) return ReadSection(node, key + ".");
    bool truth = true;
    setting.value = node.IsScalar() ? node.Scalar() : std::string(node.size() > 0 ? "a list" : "");
    if (YAML::convert<bool>::decode(node, truth) && !truth) setting.value = "false";
    unknown_.push_back(std::move(setting));
    return absl::OkStatus();
  }

  absl::Status ReadValue(const Flag& flag, const YAML::Node& node, RawSetting& setting) {
    if (flag.is_command) return Error(setting, "it cannot be set in this file");
    const bool is_list = flag.is_list || flag.support == Flag::Support::kNoEffect;
    if (node.IsMap() || (node.IsSequence() && !is_list))
      return Error(setting, flag.is_list ? "expected a value or a list"
                                         : "expected one value; quote it if it starts with [ or {");
    std::vector<std::string> items;
    for (const YAML::Node& item : ItemsOf(node)) {
      if (item.IsNull()) continue;
      if (!item.IsScalar()) return Error(setting, "expected a list of plain values");
      if (item.Tag() != "?" && item.Tag() != "!" && !item.Tag().starts_with("tag:yaml.org"))
        return Error(setting, "a value that starts with ! needs quotes");
      if (item.Scalar().find(kItemSeparator) != std::string::npos)
        return Error(setting, "it holds a NUL");
      items.emplace_back(flag.is_secret ? item.Scalar()
                                        : absl::StripAsciiWhitespace(item.Scalar()));
      if (const absl::Status status = CheckForPasteErrors(items.back()); !status.ok())
        return Error(setting, status.message());
    }
    const bool keeps_commas = node.IsSequence() && flag.YamlKey().ends_with("allowed-cn");
    setting.value = absl::StrJoin(items, keeps_commas ? std::string(1, kItemSeparator) : ",");
    settings_.erase(flag.name);
    if (setting.value.empty()) return absl::OkStatus();
    if (keeps_commas) setting.value += kItemSeparator;
    if (bool truth = false; flag.is_bool && YAML::convert<bool>::decode(node, truth))
      setting.value = FormatValue(truth);
    if (int64_t count = 0; flag.is_duration && ParseValue(setting.value, count).ok()) {
      setting.value = absl::StrCat(count, "ns");
      if (count > 0 && count < 1'000'000) {
        warnings_.push_back(absl::StrCat(setting.Source(),
                                         ": a bare number means nanoseconds; write ", count,
                                         "s or ", count, "ms if that is meant"));
      }
    }
    settings_[flag.name] = setting;
    return absl::OkStatus();
  }

  const std::string& path_;
  Warnings& warnings_;
  std::map<std::string, std::string> places_;  // Of the keys so far.
  RawSettings settings_;
  std::vector<RawSetting> unknown_;
  size_t sections_ = 0;
};

}  // namespace

absl::StatusOr<RawSettings> ReadConfigFile(const std::string& path, Warnings& warnings) {
  absl::StatusOr<std::string> text = ReadSmallFile(path);
  RETURN_IF_ERROR(text.status());
  // yaml-cpp decodes UTF-16 and UTF-32 itself. Editing their bytes would corrupt them.
  if (IsUtf8(*text) || text->find('\0') == std::string::npos) {
    text = CleanText(path, *text);
    RETURN_IF_ERROR(text.status());
    absl::StripTrailingAsciiWhitespace(&*text);
  } else if (text->find('\n') == std::string::npos && text->find('\r') != std::string::npos) {
    // yaml-cpp would read it as one line, and a comment at its start would hide every setting.
    return absl::InvalidArgumentError(Quote(path) +
                                      " has only CR between its lines; save it as UTF-8");
  }
  return Reader(path, warnings).Read(*text);
}

}  // namespace bulkhead::supervisor
