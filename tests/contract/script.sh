# shellcheck shell=bash
# What the tests that are scripts have in common. They source this.
set -euo pipefail
# shellcheck source=tests/skip.sh
. "$(dirname "${BASH_SOURCE[0]}")/../skip.sh"

# shellcheck disable=SC2034
build=${top_builddir:-$PWD}
scratch=$(mktemp -d)
server_pid=
unset HAUL_OPTIONS

fail() {
	echo "FAIL ${current:-}: $*" >&2
	exit 1
}

# Runs one of the script's functions as a test.
run_test() {
	current=$*
	"$@"
	stop_server
	echo "ok   $current"
}

# run_test_with PROGRAM FUNCTION [ARG...] is the same, but skips the test without that program.
run_test_with() {
	if can_run "${*:2}" "$1"; then
		run_test "${@:2}"
	fi
}

# Starts a command that prints "listening on HOST:PORT", and sets $address.
start_server() {
	rm -f "$scratch/listening"
	mkfifo "$scratch/listening"
	"$@" >"$scratch/listening" &
	server_pid=$!
	# shellcheck disable=SC2034
	read -r -t 60 _ _ address <"$scratch/listening" || fail "$1 did not listen"
}

# Returns once every thread of the server has stopped, which can be well after kill returns.
freeze_server() {
	local deadline=$((SECONDS + 60))

	kill -STOP "$server_pid"
	while grep -sqP '^State:\s+[^T\s]' "/proc/$server_pid"/task/*/status; do
		((SECONDS < deadline)) || fail 'the server did not stop'
		sleep 0.01
	done
}

stop_server() {
	[ -n "$server_pid" ] || return 0
	kill -CONT "$server_pid" && kill "$server_pid"
	wait "$server_pid" || true
	server_pid=
}

# exits STATUS PATTERN COMMAND...: the command ends so, and its errors match the pattern.
exits() {
	local status=0
	"${@:3}" >"$scratch/out" 2>"$scratch/errors" || status=$?
	[ "$status" = "$1" ] || fail "${*:3} gave $status, not $1: $(<"$scratch/errors")"
	[[ $(<"$scratch/errors") =~ $2 ]] || fail "${*:3} did not say '$2': $(<"$scratch/errors")"
}

# shows FILTER COMMAND...: the command succeeds, and each line of its JSON passes the jq filter.
shows() {
	exits 0 '' "${@:2}" --json
	each_line "$1"
}

each_line() {
	jq -es "length > 0 and all($1)" "$scratch/out" >/dev/null ||
		fail "not so: $1, in $(<"$scratch/out")"
}

trap 'stop_server; rm -rf "$scratch"' EXIT
