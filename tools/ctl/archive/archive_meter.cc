#include "tools/ctl/archive/archive_meter.h"

#include <absl/time/clock.h>

#include "shared/base/listen.h"
#include "shared/base/status.h"
#include "shared/metrics/exposition.h"
#include "shared/metrics/metrics.h"
#include "shared/net/server.h"

namespace bulkhead::ctl {
namespace {

const metrics::Gauge lag("bulkhead_archive_lag_seconds",
                         "The age of the last moment that the archive can restore.");
const metrics::Gauge revision("bulkhead_archive_revision", "The revision at that moment.");
const metrics::Gauge base_time("bulkhead_archive_base_timestamp_seconds",
                               "When the newest base was taken.");
const metrics::Counter gaps("bulkhead_archive_gaps_total",
                            "Times that no member still had the entries that the archive needed.");

}  // namespace

ArchiveMeter::ArchiveMeter() : restorable_micros_(absl::ToUnixMicros(absl::Now())) {}

ArchiveMeter::~ArchiveMeter() {
  if (!thread_.joinable()) return;
  loop_.Post([this] { loop_.Stop(); });
  thread_.join();
}

absl::Status ArchiveMeter::Serve(const std::string& text) {
  const absl::StatusOr<Url> url = Url::Parse(text);
  RETURN_IF_ERROR(url.status());
  if (url->scheme != "http") return absl::InvalidArgumentError("the metrics URL must be http://");
  absl::StatusOr<Fd> listener = ListenOnTcp(*url, /*reuse_port=*/false);
  RETURN_IF_ERROR(listener.status());
  thread_ = std::thread([this, socket = *std::move(listener)]() mutable {
    const net::HttpService pages = [this](net::HttpExchange& exchange) {
      if (exchange.request().path != "/metrics") {
        exchange.Respond(404, "text/plain", "404 page not found\n");
        return nullptr;
      }
      lag.Set(std::max(
          0.0, absl::ToDoubleSeconds(absl::Now() - absl::FromUnixMicros(restorable_micros_))));
      exchange.Respond(200, metrics::kExpositionType, metrics::Exposition(metrics::ReadMember()));
      return nullptr;
    };
    constexpr size_t kConnectionsMax = 64;
    net::Server server(loop_, {.connections_max = kConnectionsMax});
    server.Serve(std::move(socket), {.http = &pages});
    loop_.Run();
  });
  return absl::OkStatus();
}

void ArchiveMeter::OnRestorable(const archive::Mark& mark) {
  restorable_micros_ = mark.unix_micros();
  revision.Set(archive::RevisionOf(mark));
}

void ArchiveMeter::OnBase(const archive::Mark& mark) {
  base_time.Set(absl::ToUnixSeconds(archive::TimeOf(mark)));
}

void ArchiveMeter::OnGap() { gaps.Add(); }

}  // namespace bulkhead::ctl
