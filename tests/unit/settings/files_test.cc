#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flags.h"
#include "tests/support/support.h"

namespace bulkhead::supervisor {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr const char* kYaml = R"(name: a
data-dir: /srv/a
snapshot-count: 5000
quota-backend-bytes: 8589934592
pre-vote: false
initial-advertise-peer-urls: http://10.0.0.1:2380
initial-cluster: a=http://10.0.0.1:2380,b=http://10.0.0.2:2380
advertise-client-urls: http://10.0.0.1:2379,http://a.example:2379
watch-progress-notify-interval: 5000000000
feature-gates: LeaseCheckpoint=true,CompactHashCheck=false
log-outputs: [stderr, stdout]
socket-options:
  reuse-port: true
)";

constexpr const char* kVariables = R"(ETCD_NAME=a
ETCD_DATA_DIR=/srv/a
ETCD_SNAPSHOT_COUNT=5000
ETCD_QUOTA_BACKEND_BYTES=8589934592
ETCD_PRE_VOTE=false
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://10.0.0.1:2380
ETCD_INITIAL_CLUSTER=a=http://10.0.0.1:2380,b=http://10.0.0.2:2380
ETCD_ADVERTISE_CLIENT_URLS=http://10.0.0.1:2379,http://a.example:2379
ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL=5s
ETCD_FEATURE_GATES=LeaseCheckpoint=true,CompactHashCheck=false
ETCD_LOG_OUTPUTS=stderr,stdout
ETCD_SOCKET_REUSE_PORT=true
)";

// In UTF-16 or UTF-32, with a byte-order mark.
std::string Widened(const std::string& ascii, size_t width = 2, bool big_endian = false) {
  std::string wide;
  const auto add = [&](std::string unit) {
    unit.resize(width);
    if (big_endian) std::reverse(unit.begin(), unit.end());
    wide += unit;
  };
  add("\xff\xfe");
  for (const char c : ascii) add({c});
  return wide;
}

class Sources : public testing::Test {
 protected:
  std::string Save(const std::string& name, const std::string& text) const {
    std::ofstream(dir_.path() + "/" + name) << text;
    return dir_.path() + "/" + name;
  }
  std::string Yaml(const std::string& text) const { return "--config-file=" + Save("f", text); }
  std::string Variables(const std::string& text) const {
    return "--environment-file=" + Save("f", text);
  }

  absl::StatusOr<Settings> Try(const Words& arguments, const Words& environment = {}) {
    warnings_.clear();
    return ReadSettings(arguments, environment, warnings_);
  }
  Settings Read(const Words& arguments, const Words& environment = {}) {
    const absl::StatusOr<Settings> settings = Try(arguments, environment);
    EXPECT_OK(settings);
    return settings.value_or(Settings());
  }
  std::string Refusal(const Words& arguments) {
    return std::string(Try(arguments).status().message());
  }

  // What kYaml and kVariables say.
  std::string Expected() {
    return Read({"--name=a", "--data-dir=/srv/a", "--snapshot-count=5000",
                 "--quota-backend-bytes=8589934592", "--pre-vote=false",
                 "--initial-advertise-peer-urls=http://10.0.0.1:2380",
                 "--initial-cluster=a=http://10.0.0.1:2380,b=http://10.0.0.2:2380",
                 "--advertise-client-urls=http://10.0.0.1:2379,http://a.example:2379",
                 "--watch-progress-notify-interval=5s",
                 "--feature-gates=LeaseCheckpoint=true,CompactHashCheck=false",
                 "--log-outputs=stderr,stdout", "--socket-reuse-port"})
        .description;
  }

  // The ways in which either kind of file gets saved, and then `more`.
  static Words SavedVariants(const std::string& clean, Cases more) {
    more.insert(more.end(), {{"\n", "\r\n"},
                             {"\n", "\r"},
                             {"\n", " \t\n\n"},
                             {"\n", "\n# it's a \"note\n"},
                             {",", ", "},
                             {":2380", ":2380/"},
                             {":2379", ":2379/"},
                             {"b=", "b = "}});
    Words texts = {clean, "\xef\xbb\xbf" + clean, clean.substr(0, clean.size() - 1)};
    for (const auto& [from, to] : more) {
      texts.push_back(absl::StrReplaceAll(clean, {{from, to}}));
      EXPECT_NE(texts.back(), clean) << from;
    }
    return texts;
  }

  test::TempDir dir_;
  Words warnings_;
};

TEST_F(Sources, YamlMeansTheSameHoweverItIsSaved) {
  const std::string expected = Expected();
  ASSERT_THAT(expected,
              AllOf(HasSubstr("--snapshot-count=5000\n"), HasSubstr("--pre-vote=false\n")));
  for (const std::string& text : SavedVariants(
           kYaml, {{"\n", " # note\n"},
                   {"name: a",
                    "---\nName: 'a'\nwal-dir:\ncors: ''\nmax-txn-ops: ~\npeer-transport-security:"},
                   {"port: true\n", "port: true\n---\n"},
                   {": 5000\n", ": \"5000\"\n"},
                   {": 5000\n", ": 5_000\n"},
                   {": 5000\n", ": 0x1388\n"},
                   {": 5000\n", ": 011610\n"},
                   {": 5000\n", ": 0o11610\n"},
                   {": 5000\n", ": +0b1001110001000\n"},
                   {"name: a", "<<: [{name: a, pre-vote: true}, {name: b}]"},
                   {"5000000000", "5000000\u00b5s"},
                   {"8589934592", "8.589934592e+09"},
                   {": false", ": 'false'"},
                   {": false", ": Off"},
                   {": true", ": yes"},
                   {"5000000000", "5s"},
                   {"[stderr, stdout]", "stderr,stdout"},
                   {"[stderr, stdout]", "\n- stderr\n- stdout"},
                   {"http://10.0.0.1:2379,", "\n  - http://10.0.0.1:2379\n  - "},
                   {"a=http://10.0.0.1:2380,", ">\n  a=http://10.0.0.1:2380,\n  "},
                   {"socket-options:\n  ", "socket-options."}})) {
    EXPECT_EQ(Read({Yaml(text)}).description, expected) << text;
    EXPECT_THAT(warnings_, IsEmpty()) << text;
  }
}

TEST_F(Sources, VariablesMeanTheSameHoweverTheyAreSaved) {
  const std::string expected = Expected();
  for (const std::string& text :
       SavedVariants(kVariables, {{"ETCD_", "export ETCD_"},
                                  {"ETCD_", "  ETCD_"},
                                  {"NAME=a", "NAME = \"a\"\nETCD_WAL_DIR=\"\"\n; note"},
                                  {"=5000", "='5000'"},
                                  {",", ",\\\n  "},
                                  {"=stderr,stdout", "=\"stderr,\n stdout\""}})) {
    EXPECT_EQ(Read({Variables(text)}).description, expected) << text;
    EXPECT_THAT(warnings_, IsEmpty()) << text;
  }
}

TEST_F(Sources, YamlMayBeUtf16OrUtf32) {
  const std::string expected = Expected();
  const std::string crlf = absl::StrReplaceAll(kYaml, {{"\n", "\r\n"}});
  for (const size_t width : {2, 4}) {
    for (const bool big_endian : {false, true}) {
      SCOPED_TRACE(absl::StrCat(width, big_endian ? " BE" : " LE"));
      for (const std::string& text : {std::string(kYaml), crlf, crlf.substr(0, crlf.size() - 2)}) {
        EXPECT_EQ(Read({Yaml(Widened(text, width, big_endian))}).description, expected);
        EXPECT_THAT(warnings_, IsEmpty());
      }
      EXPECT_THAT(Refusal({Yaml(Widened("data-dir: \"/a\r\nwal-dir: /b\r\n", width, big_endian))}),
                  HasSubstr("f\": not valid YAML: a quote is not closed"));
    }
  }
  EXPECT_THAT(Refusal({Yaml(Widened("# note\rname: a\r"))}), HasSubstr("only CR"));
  // What a crash can leave must not pass for an empty file in UTF-32.
  EXPECT_THAT(Refusal({Yaml(std::string(64, '\0'))}), HasSubstr("f:1: a control character"));
}

TEST_F(Sources, VariablesMustBeUtf8) {
  EXPECT_THAT(Refusal({Variables(Widened(kVariables))}), HasSubstr("f:1: not valid UTF-8"));
  EXPECT_THAT(Refusal({Variables("\nETCD_NAME=caf\xe9\n")}), HasSubstr("f:2: not valid UTF-8"));
  EXPECT_EQ(Read({Variables("ETCD_NAME=caf\u00e9\n")}).config.name, "caf\u00e9");
}

TEST_F(Sources, WhatIsPrintedCanBeGivenBack) {
  const std::string description = Expected();
  EXPECT_EQ(Read(absl::StrSplit(description, '\n', absl::SkipEmpty())).description, description);
}

TEST_F(Sources, YamlErrorsNameTheFileLineAndKey) {
  for (const auto& [line, error] : Cases{
           {"name: b", "f:2: name: it is given twice"},
           {"NAME:", "f:2: name: it is given twice"},
           {"dtaa_dri: /a\ndatadir: /a", "f:3: datadir: unknown key; did you mean data-dir?"},
           {"client-transprot-securty: {key-file: a}",
            "client-transprot-securty.key-file: unknown"},
           {"peer-transport-security: {peer-client-cert-auth: true}", "unknown key"},
           {"listen-clients-url: http://127.0.0.1:1", "did you mean listen-client-urls?"},
           {"storage-directory: /a", "f:2: storage-directory: unknown key"},
           {"wal: /a", "f:2: wal: unknown key"},
           {"requireClientCertificates: true", "unknown key"},
           {"state: existing", "f:2: state: unknown key"},
           {"x: &x {x: *x}", "too many sections"},
           {"<<: 1", "f:2: << expects a mapping"},
           {"cert-file: a", "did you mean client-transport-security.cert-file?"},
           {"peer-transport-security:\n  cert-flie: a",
            "f:3: peer-transport-security.cert-flie: unknown key; did you mean "
            "peer-transport-security.cert-file?"},
           {"socket-options: true", "f:2: socket-options: expected indented keys"},
           {"snapshot-count: 10,000", "f:2: invalid value \"10,000\" for snapshot-count"},
           {"snapshot-count: 10.000", "f:2: invalid value"},
           {"snapshot-count: 018", "leading zero"},
           {"snapshot-count: -1e3", "f:2: invalid value"},
           {"data-dir: [a, b]", "f:2: data-dir: expected one value"},
           {"data-dir: {{ dir }}", "f:2: data-dir: expected one value"},
           {"data-dir: !x", "f:2: data-dir: a value that starts with !"},
           {"data-dir: \u201c/a\u201d", "f:2: data-dir: the value is in curly quotes"},
           {"data-dir: \"/a\nwal-dir: /b\n", "not valid YAML"},
           {"  data-dir: /a", "f:2: not valid YAML"},
           {"socket-options:\n\treuse-port: true", "at reuse-port; indent with spaces"},
           {"data-dir:\u00a0/a\nwal-dir: /b", "no-break space"},
           {"cors: &x [*x]", "f:2: cors: expected a list of plain values"},
           {"---\ndata-dir: /a", "f:3: a second YAML document"},
           {"---\n,", "YAML"},
           {"config-file: f", "f:2: config-file: it cannot be set"},
           {"proxy: on", "f:2: proxy cannot be used"},
           {"election-timeout: 100", "f:2: election-timeout"},
       }) {
    EXPECT_THAT(Refusal({Yaml("name: a\n" + line)}), HasSubstr(error)) << line;
  }
  EXPECT_THAT(Refusal({Yaml("member-name: a")}), HasSubstr("f:1: member-name: unknown key"));
  EXPECT_THAT(Refusal({Yaml("ETCD_NAME=a")}), HasSubstr("f:1: expected lines of the form"));
  EXPECT_THAT(Refusal({"--config-file=" + dir_.path()}), HasSubstr("Is a directory"));
  EXPECT_THAT(Refusal({"--config-file=/dev/zero"}), HasSubstr("too large"));
}

TEST_F(Sources, HarmlessYamlMistakesOnlyWarn) {
  const std::string expected = Expected();
  for (const auto& [line, warning] : Cases{
           {"snapshot_cont: 1",
            "f:1: snapshot_cont: unknown key, which is ignored; did you mean snapshot-count?"},
           {"other: {a: [b]}", "other.a: unknown key"},
           {"ca-file:", "ca-file: unknown key"},
           {"peer-transport-security: {peer-client-cert-auth: no}", "unknown key"},
           {"snapshot-count: 1", "the last one counts"},
       }) {
    EXPECT_EQ(Read({Yaml(line + "\n" + kYaml)}).description, expected) << line;
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(warning))) << line;
  }
}

TEST_F(Sources, AnUnknownRotationKeyOnlyWarns) {
  Read({R"(--log-rotation-config-json={"maxbackup":1})"});
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("did you mean maxbackups?")));
}

TEST_F(Sources, VariableErrorsNameTheFileLineAndKey) {
  for (const auto& [line, error] : Cases{
           {"ETCD_PRE_VOTE=maybe", "f:2: invalid value \"maybe\" for ETCD_PRE_VOTE"},
           {"ETCD_DATA_DIR: /a", "f:2: ETCD_DATA_DIR: expected NAME=value"},
           {"[Service]", "f:2: expected NAME=value"},
           {"ETCD_DATA_DIR=\"/a\n", "f:2: ETCD_DATA_DIR: its quote is not closed"},
           {"ETCD_DATA_DIR=\"/a\nETCD_WAL_DIR=\"/b\"\n",
            "f:2: ETCD_DATA_DIR: its quote is not closed"},
           {"ETCD_DATA_DIR=\"/a\" ETCD_WAL_DIR=/b", "f:2: ETCD_DATA_DIR: there is text after"},
           {"DAEMON_ARGS=--nmae=b",
            "f:2: DAEMON_ARGS: flag provided but not defined: \"--nmae\"; did you mean --name?"},
           {"ETCD_ENVIRONMENT_FILE=f", "f:2: ETCD_ENVIRONMENT_FILE: it cannot be set"},
           {"ETCD_ELECTION_TIMEOUT=100", "f:2: ETCD_ELECTION_TIMEOUT"},
       }) {
    EXPECT_THAT(Refusal({Variables("ETCD_NAME=a\n" + line)}), HasSubstr(error)) << line;
  }
}

TEST_F(Sources, WhatIsDoubtfulWarns) {
  for (const auto& [line, warning] : Cases{
           {"ETCD_NAME=b", "f:1: ETCD_NAME is ignored because"},
           {"ETCD_DATADIR=/a",
            "f:2: \"ETCD_DATADIR\" is not a setting, and is ignored; did you mean ETCD_DATA_DIR?"},
           {"etcd_data_dir=/a", "did you mean ETCD_DATA_DIR?"},
           {"ETCD_DATA_DIR=/a/${HOSTNAME}", "f:2: ETCD_DATA_DIR: $ is not expanded"},
           {"ETCD_DATA_DIR=/a # big", "f:2: ETCD_DATA_DIR: what follows #"},
       }) {
    Read({Variables("ETCD_NAME=a\n" + line)});
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(warning))) << line;
  }
  EXPECT_EQ(Read({Yaml("grpc-keepalive-timeout: 20")}).config.grpc_keepalive_timeout, 20ns);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("means nanoseconds")));
  Read({Yaml("")});
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("holds no setting")));
}

TEST_F(Sources, QuotesAreSystemds) {
  for (const auto& [written, meant] : Cases{{R"("a\"\\\$\n")", R"(a"\$\n)"},
                                            {R"('a\ #"')", R"(a\ #")"},
                                            {R"(a\ b"c"#d  )", R"(a b"c"#d)"},
                                            {R"("a"'b'c)", "abc"},
                                            {"a # b", "a"}}) {
    EXPECT_EQ(Read({Variables("ETCD_NAME=" + written)}).config.name, meant);
  }
}

TEST_F(Sources, LaterOnesWinAndAreReadAfresh) {
  const std::string first =
      Save("1", "ETCD_NAME=1\nETCD_MAX_TXN_OPS=1\nETCD_FRONTENDS=1\nETCD_MAX_LEARNERS=5\n");
  const std::string second = Save(
      "2",
      "ETCD_FRONTENDS=2\nETCD_MAX_LEARNERS=\nDAEMON_ARGS=\"--name 'x y' --snapshot-count=2\"\n");
  const Words environment = {
      "ETCD_MAX_TXN_OPS=9", "ETCD_MAX_WATCHERS=9",
      absl::StrCat("ETCD_ENVIRONMENT_FILE=", first, ",-", first, ".absent,", second)};
  const Settings settings = Read({"--snapshot-count=3"}, environment);
  EXPECT_EQ(settings.config.max_watchers, 9U);
  EXPECT_EQ(settings.config.max_txn_ops, 1U);
  EXPECT_EQ(settings.frontends, 2U);
  EXPECT_EQ(settings.config.max_learners, 1U);
  EXPECT_EQ(settings.config.name, "x y");
  EXPECT_EQ(settings.config.snapshot_count, 3U);
  Save("2", "");
  EXPECT_EQ(Read({}, environment).frontends, 1U);
  EXPECT_THAT(Refusal({"--environment-file=" + first + ".absent"}), HasSubstr("No such file"));
  EXPECT_EQ(Read({}, {"DAEMON_ARGS=--name=other"}).config.name, "default");
}

TEST_F(Sources, AConfigFileReplacesTheRest) {
  const Settings settings =
      Read({"--max-txn-ops=1"},
           {"ETCD_NAME=b",
            "ETCD_CONFIG_FILE=" +
                Save("f", R"({"name": "a", "listen-client-urls": "http://127.0.0.1:1"})")});
  EXPECT_EQ(settings.config.name, "a");
  EXPECT_EQ(settings.config.max_txn_ops, 128U);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("--max-txn-ops is ignored"),
                                     HasSubstr("ETCD_NAME is ignored")));
  EXPECT_TRUE(Read({"--config-file=absent", "--help"}).show_help);
}

TEST_F(Sources, NestedKeysReachTheirSettingsAndSecretsStayHidden) {
  const Settings settings = Read({Yaml(R"(
peer-transport-security: {allowed-cn: ["Acme, Inc.", b], skip-client-san-verification: true}
discovery-config:
  token: hidden1
  client:
    endpoints: [a:1, "http://b:2/"]
    dial-timeout: 3000000000
    secure: {insecure-transport: false}
    auth: {username: "u:hidden:2"}
)")});
  EXPECT_THAT(settings.config.peer_tls.allowed_cns, ElementsAre("Acme, Inc.", "b"));
  EXPECT_TRUE(settings.config.peer_tls.skip_client_san_verification);
  EXPECT_THAT(settings.discovery.endpoints, ElementsAre("https://a:1", "http://b:2"));
  EXPECT_EQ(settings.discovery.dial_timeout, 3s);
  EXPECT_EQ(settings.discovery.password, "hidden:2");
  EXPECT_THAT(settings.description,
              AllOf(Not(HasSubstr("hidden")), HasSubstr("--discovery-password=****")));
}

TEST_F(Sources, ExperimentalFlagsAreTheirSuccessors) {
  const Config config =
      Read({"--experimental-initial-corrupt-check", "--experimental-max-learners", "3",
            "--experimental-enable-lease-checkpoint=true", "--feature-gates=LeaseCheckpoint=false"},
           {"ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s"})
          .config;
  EXPECT_TRUE(config.initial_corrupt_check);
  EXPECT_FALSE(config.lease_checkpoint);
  EXPECT_EQ(config.max_learners, 3U);
  EXPECT_EQ(config.watch_progress_notify_interval, 5s);
  EXPECT_THAT(warnings_, Contains("--experimental-max-learners is deprecated: use --max-learners"));
  EXPECT_EQ(Read({Yaml("experimental-corrupt-check-time: 60000000000")}).config.corrupt_check_time,
            1min);
}

TEST_F(Sources, EveryFlagThatDoesNothingWarns) {
  for (const Flag& flag : FlagTable()) {
    if (flag.support != Flag::Support::kNoEffect) continue;
    for (const auto& [argument, variable] : Cases{{"--" + flag.name + "=1", ""},
                                                  {"--", flag.Variable() + "=1"},
                                                  {Yaml(flag.YamlKey() + ": 1"), ""}}) {
      Read({argument}, {variable});
      EXPECT_THAT(warnings_, ElementsAre(HasSubstr("does nothing"))) << flag.name;
    }
  }
}

TEST_F(Sources, SettingsThatClashAreRefused) {
  for (const auto& [flags, error] : Cases{
           {"--discovery-srv=a --initial-cluster=a=http://a:1", "multiple discovery or bootstrap"},
           {"--discovery-token=t", "both --discovery-token and --discovery-endpoints"},
           {"--discovery-token=t --discovery-endpoints=a", "has no port"},
           {"--discovery-token=t --discovery-endpoints=a:1 --discovery-user=u",
            "--discovery-password"},
           {"--check-config --discovery=http://a/b", "v2 protocol"},
           {"--check-config --initial-cluster=b=http://b:1", "couldn't find local name"},
           {"--enable-log-rotation", "exactly one file"},
           {R"(--enable-log-rotation --log-rotation-config-json={"maxage":"1"})", "for maxage"},
           {"--feature-gates=LeaseCheckPoint=true", "did you mean LeaseCheckpoint?"},
           {"--listen-peer-urls=http://a.example:1", "must be an IP address"},
       }) {
    EXPECT_THAT(Refusal(absl::StrSplit(flags, ' ')), HasSubstr(error)) << flags;
  }
}

TEST_F(Sources, ADamagedFileIsReadOrRefusedByName) {
  const std::string marks = "\"'\\#:,-[]{}&*!|>%?=$ \t\n\xff";
  for (const uint64_t seed : test::Seeds(300)) {
    std::mt19937_64 random(seed);
    std::string text = seed % 2 == 0 ? kYaml : kVariables;
    for (int i = 0; i < 3; ++i)
      text.replace(random() % text.size(), random() % 3, 1, marks[random() % marks.size()]);
    if (const absl::Status status = Try({seed % 2 == 0 ? Yaml(text) : Variables(text)}).status();
        !status.ok()) {
      EXPECT_THAT(std::string(status.message()), HasSubstr(dir_.path() + "/f")) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace bulkhead::supervisor
