#!/bin/sh
# Usage: recipes.sh bank|llm PROVIDER_URL, with SENTINEL_URL and SENTINEL_TOKEN set.
# It needs sentinel, curl and jq.
set -eu
url=$2

# Many services share one quota. If the bank refuses all the same, they all back off.
call_bank() {
    body=$(mktemp)
    trap 'rm -f "$body"' EXIT
    for _ in 1 2 3; do
        sentinel check bank --caller payments --wait 75s >&2
        reply=$(curl -sS -o "$body" -w '%{http_code} %header{retry-after}' -d '{}' "$url")
        case $reply in
        "429 "[1-9] | "429 "[1-9]*[0-9]) sentinel pause bank --for "${reply#* }s" >&2 ;;
        429*) sentinel pause bank --for 5s >&2 ;;
        *) cat "$body" && return ;;
        esac
    done
    echo "the bank keeps refusing" >&2
    return 1
}

# Reserves the most that the call can cost, and then settles for what it did. The call is given
# less time than the lease, so that it never outlives it.
call_llm() {
    tokens=1005
    ticket=$(sentinel check llm --cost "tokens=$tokens" --reserve --wait 75s)
    trap 'sentinel settle "$ticket" --cost "tokens=$tokens" >&2' EXIT
    answer=$(curl -fsS --max-time 90 -d '{"prompt":"Hello","max_tokens":1000}' "$url")
    tokens=$(printf %s "$answer" | jq ".usage.total_tokens // $tokens")
    printf '%s\n' "$answer"
}

if [ "$1" = bank ]; then call_bank; else call_llm; fi
