package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bulkhead/tests/interop/harness"

	"github.com/stretchr/testify/require"
)

func TestPrometheusRules(t *testing.T) {
	begin(t)
	for _, arguments := range [][]string{
		{"check", "rules", "--lint-fatal", harness.FromRoot("tools/monitoring/alerts.yml")},
		{"test", "rules", harness.FromRoot("tools/monitoring/alerts_test.yml")},
	} {
		output, err := exec.Command("promtool", arguments...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
}

func askPrometheus(ctx context.Context, address, path string, data any) error {
	reply, err := tryHTTP(ctx, httpClient, http.MethodGet, "http://"+address+"/api/v1/"+path, "")
	if err != nil {
		return err
	}
	if reply.status != http.StatusOK {
		return fmt.Errorf("%d: %s", reply.status, reply.body)
	}
	return json.Unmarshal([]byte(reply.body), &struct{ Data any }{data})
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct{ List []struct{ Query string } }
	}
	require.NoError(t, json.Unmarshal(must(os.ReadFile(harness.FromRoot("tools/monitoring/dashboard.json")))(t), &dashboard))
	variables := strings.NewReplacer("$job", "kv", "$instance", ".*", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), \w+\)$`)
	for _, variable := range dashboard.Templating.List {
		if match := labelValues.FindStringSubmatch(variable.Query); match != nil {
			queries = append(queries, variables.Replace(match[1]))
		}
	}
	return queries
}

func TestPrometheusFindsEverySeries(t *testing.T) {
	begin(t)
	c := harness.New(t, harness.Config{Size: 3, CA: harness.NewCA(t, harness.Cert{CN: "ca"})})
	var targets []string
	for _, m := range c.Members {
		targets = append(targets, harness.Address(t))
		m.Flags = append(m.Flags, "--listen-metrics-urls=http://"+targets[len(targets)-1])
	}
	c.Start()
	archiverAddress := harness.Address(t)
	newArchiver(t, harness.Single(t)).launch("--listen-metrics-url=http://" + archiverAddress)

	directory, address := harness.TempDir(t), harness.Address(t)
	config := filepath.Join(directory, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - {job_name: kv, static_configs: [{targets: %s}]}
  - {job_name: archive, static_configs: [{targets: [%q]}]}
`, harness.FromRoot("tools/monitoring/alerts.yml"), must(json.Marshal(targets))(t), archiverAddress), 0o600))
	harness.Spawn(t, "prometheus", exec.Command("prometheus", "--config.file="+config,
		"--storage.tsdb.path="+directory+"/data", "--web.listen-address="+address))

	var rules struct {
		Groups []struct {
			Rules []struct{ Query, Health string }
		}
	}
	harness.Eventually(t, "the rules to be evaluated", func(ctx context.Context) error {
		if err := askPrometheus(ctx, address, "rules", &rules); err != nil || len(rules.Groups) == 0 {
			return fmt.Errorf("no rules: %v", err)
		}
		for _, rule := range rules.Groups[0].Rules {
			if err := expect("ok", rule.Health); err != nil {
				return err
			}
		}
		return nil
	})
	queries := dashboardQueries(t)
	for _, rule := range rules.Groups[0].Rules {
		// The sides of an `unless` cancel out, so each is asked alone.
		queries = append(queries, strings.Split(rule.Query, " unless ")...)
	}
	require.Greater(t, len(queries), 50)

	// A healthy cluster is under every threshold, so each query must match something without its own.
	threshold := regexp.MustCompile(` (>|<|==) [\d.]+( \* \d+)?`)
	client := c.Client()
	for _, query := range append(queries, "sum(up) >= 3") {
		harness.Eventually(t, query, func(ctx context.Context) error {
			var answer struct{ Result []any }
			err := askPrometheus(ctx, address, "query?query="+url.QueryEscape(threshold.ReplaceAllString(query, "")), &answer)
			if err == nil && len(answer.Result) == 0 {
				client.Put(ctx, "key", "value")
				err = fmt.Errorf("no series")
			}
			return err
		})
	}
}
