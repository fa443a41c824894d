# What the tools' tests share: a scratch directory, servers on loopback, and assertions.
# A script defines functions named test_*, and calls run_tests "$@". An argument picks by name.
# shellcheck shell=bash
set -euo pipefail
# shellcheck source=tests/skip.sh
. "$(dirname "${BASH_SOURCE[0]}")/../skip.sh"

: "${top_builddir:?set top_builddir to the build directory}"
export LC_ALL=C
# The programs themselves, not libtool's wrappers, so that strace and kill find the right process.
export LD_LIBRARY_PATH=$top_builddir/src/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
PATH=$top_builddir/tools/.libs:$PATH:/usr/sbin:/sbin

patience=30 # seconds
listen=127.0.0.1:0
launcher=()
# LeakSanitizer cannot work under ptrace. With -D, the process that the shell knows is haul.
# shellcheck disable=SC2034
trace=(env "ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0" strace -D -f -qq -o trace)

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# uses PROGRAM... skips the rest of one test unless every program is installed.
uses() {
	can_run "$current" "$@" || exit 0
}

await() {
	local deadline=$((SECONDS + patience))

	until "$@"; do
		((SECONDS < deadline)) || fail "still not true: $*"
		sleep 0.02
	done
}

same() {
	[[ $1 == "$2" ]] || fail "line ${BASH_LINENO[0]}: got '$1', expected '$2'"
}

# fails STATUS TEXT COMMAND...: it exits with that status, and its errors contain that text.
fails() {
	local expected=$1 text=$2 status=0

	shift 2
	"$@" >"$scratch/stdout" 2>"$scratch/stderr" || status=$?
	[[ $status == "$expected" && $(<"$scratch/stderr") == *"$text"* ]] ||
		fail "$*: status $status, not $expected with '$text': $(<"$scratch/stderr")"
	# A sanitizer's report has the same status as an expected failure.
	! grep -aE -A 30 'Sanitizer|runtime error' "$scratch/stderr" || fail "$*"
}

# holds FILTER: the JSON on the standard input passes a jq filter.
holds() {
	local json

	json=$(cat)
	[[ -n $json ]] || fail "no JSON for $1"
	jq -e "$@" <<<"$json" >/dev/null || fail "$* does not hold of $json"
}

# serve DIR [OPTION...]: starts a server under $launcher, and sets $server, $address and $url.
# Its output is in the file $banner.
serve() {
	banner=$(mktemp -p "$scratch")
	mkdir -p "$1"
	"${launcher[@]}" haul serve --listen "$listen" "$@" >"$banner" &
	server=$!
	await grep -q '/$' "$banner"
	url=$(sed -n 's/.* at //; s,/$,,p' "$banner")
	address=${url#haul://}
	export address
}

has_ended() {
	[[ $'\n'$(jobs -pr)$'\n' != *$'\n'$1$'\n'* ]]
}

stop_server() {
	kill "$server"
	wait "$server" || fail "the server exited with status $?"
}

# Moves the test to /dev/shm if that has a GiB free, where thousands of syncs take no time.
work_in_memory() {
	(($(df -k --output=avail /dev/shm | tail -n 1) > 1 << 20)) || return 0
	rmdir "$scratch"
	scratch=$(mktemp -d -p /dev/shm)
	cd "$scratch"
}

random_file() {
	head -c "$2" /dev/urandom >"$1"
}

describe() {
	(cd "$1" && find . -printf '%p %y %m %T@ %l\0' | sort -z | tr '\0' '\n')
}

same_trees() {
	diff -r --no-dereference "$1" "$2" || fail "the contents of $1 and $2 differ"
	diff -a <(describe "$1") <(describe "$2") || fail "the attributes of $1 and $2 differ"
}

partial_files() {
	find "$1" -name '.haul-*'
}

has_partial_files() {
	[[ -n $(partial_files "$1") ]]
}

no_partial_files() {
	! has_partial_files "$1"
}

# Stops what the test left running. A server must stop cleanly, which is when sanitizers report.
clean_up() {
	local status=$? pid

	for pid in $(jobs -pr | tac); do
		kill -CONT "$pid" || :
		kill "$pid" || :
		wait "$pid" || { echo "FAIL: process $pid exited with status $?" >&2; status=1; }
	done
	cd /
	chmod -R u+rwx "$scratch"
	rm -rf "$scratch"
	exit "$status"
}

run_tests() {
	local name current=

	for name in $(compgen -A function test_); do
		[[ $name == *"${1:-}"* ]] || continue
		current=${name#test_}
		echo "$current"
		(
			scratch=$(mktemp -d)
			trap clean_up EXIT
			trap 'echo "FAIL: line $LINENO: $BASH_COMMAND" >&2' ERR
			set -E
			cd "$scratch"
			"$name"
		)
	done
	[[ -n $current ]] || fail "no test has '${1:-}' in its name"
}
