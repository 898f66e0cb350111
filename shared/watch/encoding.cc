#include "shared/watch/encoding.h"

#include "proto/etcd/watch.pb.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"
#include "shared/net/call.h"

namespace bulkhead::watch {
namespace {

using etcdserverpb::WatchResponse;

// The size of the first field of `events`, with its one-byte tag and its length.
size_t FirstEventSize(std::string_view events) {
  std::string_view rest = events;
  wire::Field first;
  wire::TakeField(rest, first);
  return events.size() - rest.size();
}

}  // namespace

void EncodeEvents(const Options& options, std::span<const ipc::Event> events, std::string& out) {
  for (const ipc::Event& event : events) {
    if (event.is_delete ? options.no_delete : options.no_put) continue;
    wire::AppendBytes(out, WatchResponse::kEventsFieldNumber,
                      options.prev_kv ? event.with_prev_kv : event.plain);
  }
}

void EncodeHeader(const etcdserverpb::ResponseHeader& header, std::string& out) {
  wire::AppendPrefix(out, WatchResponse::kHeaderFieldNumber, header.ByteSizeLong());
  CHECK(header.AppendToString(&out));
}

void WriteResponse(net::Call& call, std::string_view header, int64_t id, std::string_view rest,
                   std::string_view events) {
  std::string id_field;
  wire::AppendNumber(id_field, WatchResponse::kWatchIdFieldNumber, id);
  call.Write({header, id_field, rest, events});
}

void WriteFragments(net::Call& call, std::string_view header, int64_t id, std::string_view events,
                    size_t bytes_max) {
  std::string more;
  wire::AppendNumber(more, WatchResponse::kFragmentFieldNumber, 1);
  const size_t overhead = header.size() + (id == 0 ? 0 : 1 + wire::VarintSize(id));
  while (overhead + events.size() >= bytes_max) {
    size_t size = FirstEventSize(events);
    if (size == events.size()) break;
    while (overhead + more.size() + size + FirstEventSize(events.substr(size)) < bytes_max) {
      size += FirstEventSize(events.substr(size));
    }
    WriteResponse(call, header, id, more, events.substr(0, size));
    events.remove_prefix(size);
  }
  WriteResponse(call, header, id, {}, events);
}

}  // namespace bulkhead::watch
