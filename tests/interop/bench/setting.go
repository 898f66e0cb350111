package bench

import (
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

// describe says what is about to be measured, and where.
func (s *session) describe() (report.Setting, error) {
	setting := report.Setting{Machine: describeMachine(s.dir), Scale: s.scale,
		Date: time.Now().UTC().Format(time.DateOnly)}
	for _, server := range s.servers {
		output, err := outputOf(s.programs.Server(server), "--version")
		if err != nil {
			return setting, fmt.Errorf("asking %s for its version: %w", server, err)
		}
		version, _, _ := strings.Cut(output, "\n")
		if commit := describeCommit(s.root); server == report.Bulkhead && commit != "" {
			version = report.WithCommit(version, commit)
		}
		setting.Servers = append(setting.Servers, version)
	}
	return setting, nil
}

func outputOf(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Env = append(harness.Environ(), "LC_ALL=C")
	output, err := cmd.Output()
	return strings.TrimSpace(string(output)), err
}

// describeCommit is empty outside a checkout. Changes in docs/ do not count, since --publish makes them.
func describeCommit(root string) string {
	commit, _ := outputOf("git", "-C", root, "describe", "--always")
	if changes, _ := outputOf("git", "-C", root, "status", "--porcelain", "--untracked-files=no", "--", ":!docs"); changes != "" {
		commit += "-dirty"
	}
	return commit
}

var modelName = regexp.MustCompile(`(?m)^Model name: *(.*)`)

func describeMachine(dir string) string {
	model := "an unknown CPU"
	if cpu, _ := outputOf("lscpu"); modelName.MatchString(cpu) {
		model = modelName.FindStringSubmatch(cpu)[1]
	}
	var system unix.Sysinfo_t
	var kernel unix.Utsname
	unix.Sysinfo(&system)
	unix.Uname(&kernel)
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, data on %s", runtime.NumCPU(), model,
		float64(system.Totalram)*float64(system.Unit)/(1<<30), unix.ByteSliceToString(kernel.Release[:]), fileSystem(dir))
}

// fileSystem is the type of the file system that holds dir.
func fileSystem(dir string) string {
	output, _ := outputOf("df", "--output=fstype", dir)
	_, name, _ := strings.Cut(output, "\n")
	return name
}
