# shellcheck shell=bash
# How a script skips what needs a tool that is not installed. CI requires every tool.

script_name=$(basename "$(dirname "$0")")/${0##*/}

# report_skip WHAT WHY says so in the log, and on the console of `make check`. In CI it fails.
report_skip() {
	if [ -n "${CI-}" ]; then
		echo "FAIL: $script_name: CI may not skip $1: $2" >&2
		exit 1
	fi
	echo "SKIP: $script_name: $1: $2"
	[ -z "${TEST_CONSOLE_FD-}" ] || echo "SKIP: $script_name: $1: $2" >&"$TEST_CONSOLE_FD"
}

# can_run WHAT PROGRAM... succeeds if every program is installed. If not, it reports WHAT as skipped.
can_run() {
	local program missing=()

	for program in "${@:2}"; do
		command -v "$program" >/dev/null || missing+=("$program")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	report_skip "$1" "not installed: ${missing[*]}"
	return 1
}

# need PROGRAM... skips the whole script unless every program is installed.
need() {
	can_run 'every test' "$@" || exit 77
}
