#include "tools/ctl/commands/requests.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <memory>
#include <thread>

#include "shared/base/flag_text.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using Words = std::vector<std::string>;

constexpr Duration kRangeDeleteDelay = std::chrono::seconds(2);

struct RangeFlags {
  void AddTo(Command& command) {
    command.Option("--prefix", prefix, "Every key that begins with KEY.")
        .Option("--from-key", from_key, "Every key from KEY on, in byte order.");
  }

  absl::Status Apply(const Words& words, auto& request) const {
    if (prefix && from_key) return BadArguments("give --prefix or --from-key, not both");
    if ((prefix || from_key) && words.size() > 1)
      return BadArguments("RANGE_END cannot go with --prefix or --from-key");
    request.set_key(words[0]);
    if (words.size() > 1) request.set_range_end(words[1]);
    if (prefix || from_key) SetPrefix(words[0], request);
    if (from_key) request.set_range_end(kNoEnd);
    return absl::OkStatus();
  }

  bool prefix = false;
  bool from_key = false;
};

struct GetFlags {
  absl::StatusOr<pb::RangeRequest> Request(const Words& words) const {
    pb::RangeRequest request;
    RETURN_IF_ERROR(range.Apply(words, request));
    if (keys_only && count_only) return BadArguments("give --keys-only or --count-only, not both");
    ASSIGN_OR_RETURN(serializable, IsSerializable(consistency));
    request.set_serializable(serializable);
    RETURN_IF_ERROR(SetSort(request));
    if ((max_create > 0 && min_create > max_create) || (max_mod > 0 && min_mod > max_mod))
      return Exit(kExitBadValue, "a --min-*-rev is above its --max-*-rev");
    request.set_limit(limit);
    request.set_keys_only(keys_only);
    request.set_count_only(count_only);
    const auto positive = [](int64_t number) { return number > 0 ? number : 0; };
    request.set_revision(positive(revision));
    request.set_min_create_revision(positive(min_create));
    request.set_max_create_revision(positive(max_create));
    request.set_min_mod_revision(positive(min_mod));
    request.set_max_mod_revision(positive(max_mod));
    return request;
  }

  absl::Status SetSort(pb::RangeRequest& request) const {
    auto direction = pb::RangeRequest::NONE;
    if (!order.empty() &&
        (!pb::RangeRequest::SortOrder_Parse(absl::AsciiStrToUpper(order), &direction) ||
         direction == pb::RangeRequest::NONE)) {
      return Exit(kExitBadValue, "--order must be ASCEND or DESCEND");
    }
    const std::string name = absl::AsciiStrToUpper(sort_by);
    auto target = name == "MODIFY" ? pb::RangeRequest::MOD : pb::RangeRequest::KEY;
    if (!name.empty() && name != "MODIFY" &&
        (name == "MOD" || !pb::RangeRequest::SortTarget_Parse(name, &target))) {
      return Exit(kExitBadValue, "--sort-by must be CREATE, KEY, MODIFY, VALUE or VERSION");
    }
    // Keys come in this order anyway, and RangeStream refuses to sort.
    if (target == pb::RangeRequest::KEY && direction == pb::RangeRequest::ASCEND)
      direction = pb::RangeRequest::NONE;
    request.set_sort_order(direction);
    request.set_sort_target(target);
    return absl::OkStatus();
  }

  RangeFlags range;
  GetOptions options;
  std::string consistency = "l";
  std::string order;
  std::string sort_by;
  int64_t limit = 0;
  int64_t revision = 0;
  int64_t min_create = 0;
  int64_t max_create = 0;
  int64_t min_mod = 0;
  int64_t max_mod = 0;
  bool keys_only = false;
  bool count_only = false;
};

struct PutFlags {
  absl::StatusOr<pb::PutRequest> Request(const Words& words, bool may_read_input) const {
    pb::PutRequest request;
    request.set_key(words[0]);
    if (words.size() > 1) {
      if (ignore_value) return BadArguments("VALUE cannot go with --ignore-value");
      request.set_value(words[1]);
    } else if (!ignore_value) {
      ASSIGN_OR_RETURN(input, may_read_input ? ReadAllInput() : std::string());
      if (input.empty()) return BadArguments("put needs a value, as an argument or as its input");
      request.set_value(std::move(input));
    }
    ASSIGN_OR_RETURN(id, ParseLeaseId(lease));
    request.set_lease(id);
    request.set_prev_kv(prev_kv);
    request.set_ignore_value(ignore_value);
    request.set_ignore_lease(ignore_lease);
    return request;
  }

  std::string lease = "0";
  bool prev_kv = false;
  bool ignore_value = false;
  bool ignore_lease = false;
};

struct DeleteFlags {
  absl::StatusOr<pb::DeleteRangeRequest> Request(const Words& words) const {
    pb::DeleteRangeRequest request;
    RETURN_IF_ERROR(range.Apply(words, request));
    request.set_prev_kv(prev_kv);
    if (words.size() > 1 && !is_meant) {
      Warn(absl::StrCat("deleting every key from ", GoQuote(words[0]), " up to ", GoQuote(words[1]),
                        " in 2 seconds, unless interrupted. With --range there is no wait."));
      std::this_thread::sleep_for(kRangeDeleteDelay);
    }
    return request;
  }

  RangeFlags range;
  bool prev_kv = false;
  bool is_meant = false;
};

void AddGet(Command root, const RequestHandlers& handlers) {
  const auto flags = std::make_shared<GetFlags>();
  Command get =
      root.Add("get", "Read a key, or the keys from KEY up to but not including RANGE_END.");
  flags->range.AddTo(get);
  get.Takes("KEY [RANGE_END]", 1, Command::kAny)
      .Option("--consistency", flags->consistency,
              "l is linearizable. s is serializable: it needs no quorum, and may be stale.")
      .Choices({"l", "s"})
      .Option("--order", flags->order, "ASCEND or DESCEND.")
      .Choices({"ASCEND", "DESCEND"})
      .Option("--sort-by", flags->sort_by, "CREATE, KEY, MODIFY, VALUE or VERSION.")
      .Choices({"CREATE", "KEY", "MODIFY", "VALUE", "VERSION"})
      .Option("--limit", flags->limit, "At most this many keys.")
      .Option("--rev", flags->revision, "Read the store as it was at this revision.")
      .Option("--keys-only", flags->keys_only, "Leave out the values.")
      .Option("--count-only", flags->count_only, "Only count the keys. Needs -w fields.")
      .Option("--print-value-only", flags->options.value_only,
              "Leave out the keys. Needs -w simple.")
      .Option("--min-create-rev", flags->min_create, "Only keys created at this revision or later.")
      .Option("--max-create-rev", flags->max_create,
              "Only keys created at this revision or earlier.")
      .Option("--min-mod-rev", flags->min_mod, "Only keys last changed at this revision or later.")
      .Option("--max-mod-rev", flags->max_mod,
              "Only keys last changed at this revision or earlier.")
      .Option("--stream", flags->options.stream, "Fetch the keys in pieces, with RangeStream.")
      .Does([flags, handle = handlers.get](const Invocation& call) {
        ASSIGN_OR_RETURN(request, flags->Request(call.words));
        return handle(call, request, flags->options);
      });
}

void AddPut(Command root, const RequestHandlers& handlers) {
  const auto flags = std::make_shared<PutFlags>();
  root.Add("put", "Set a key's value.")
      .Takes("KEY [VALUE]", 1, Command::kAny)
      .Details(
          "Without VALUE, the value is all of standard input. Put -- before a key or a value that "
          "begins with a dash.")
      .Option("--lease", flags->lease, "Attach the key to this lease, in hexadecimal.")
      .Option("--prev-kv", flags->prev_kv, "Also print what the key held.")
      .Option("--ignore-value", flags->ignore_value, "Keep the key's value.")
      .Option("--ignore-lease", flags->ignore_lease, "Keep the key's lease.")
      .Does([flags, handlers](const Invocation& call) {
        ASSIGN_OR_RETURN(request, flags->Request(call.words, handlers.may_read_input));
        return handlers.put(call, request);
      });
}

void AddDelete(Command root, const RequestHandlers& handlers) {
  const auto flags = std::make_shared<DeleteFlags>();
  Command del =
      root.Add("del", "Delete a key, or the keys from KEY up to but not including RANGE_END.");
  flags->range.AddTo(del);
  del.Takes("KEY [RANGE_END]", 1, 2)
      .Option("--prev-kv", flags->prev_kv, "Also print what was deleted.")
      .Option("--range", flags->is_meant, "RANGE_END is meant: do not warn and wait two seconds.")
      .Does([flags, handle = handlers.del](const Invocation& call) {
        ASSIGN_OR_RETURN(request, flags->Request(call.words));
        return handle(call, request);
      });
}

}  // namespace

absl::StatusOr<bool> IsSerializable(const std::string& consistency) {
  if (consistency == "l" || consistency == "s") return consistency == "s";
  return Exit(kExitBadValue, "--consistency must be l or s");
}

absl::StatusOr<int64_t> ParseLeaseId(const std::string& text) {
  if (int64_t id = 0; ParseInteger(text, 16, id)) return id;
  return BadArguments(GoQuote(text) + " is not a lease id, which is hexadecimal");
}

void AddRequestCommands(Command root, const RequestHandlers& handlers) {
  AddGet(root, handlers);
  AddPut(root, handlers);
  AddDelete(root, handlers);
}

}  // namespace bulkhead::ctl
