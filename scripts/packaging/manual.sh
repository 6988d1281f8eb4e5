#!/bin/bash
# Usage: manual.sh PROGRAM TEMPLATE OUTPUT
#
# Writes a man page. The template's line @COMMANDS@ becomes the --help of every command, so the page
# cannot fall behind the program.
set -euo pipefail
program=$1 template=$2 output=$3

as_roff() {
    sed -E -e 's/\\/\\e/g; /^Options:$/d; /^  -h, --help /d' \
        -e 's/^Usage: (.*)/.B "\1"/' \
        -e 's/^  ((-., )?--[a-z0-9-]+( [A-Z[][^ ]*)?) +/.TP\n.B "\1"\n\\\&/' \
        -e 's/^ {10,}/\\\&/' \
        -e "s/^'/\\\\\&'/" \
        -e 's/^  (.*)/.RS 4\n\\\&\1\n.RE/' \
        -e 's/-/\\-/g'
}

# describe [WORD...]: that command's section, or those of the commands or actions that it lists.
describe() {
    local help words word
    help=$("$program" "$@" --help)
    words=$(sed -nE '/^(Commands|Actions):$/,/^$/s/^  ([a-z]+) .*/\1/p' <<<"$help")
    for word in $words; do
        describe "$@" "$word"
    done
    if [[ -z $words ]]; then
        echo ".SS $*"
        as_roff <<<"$help"
    fi
}

version=$("$program" --version)
{
    sed "/^@COMMANDS@$/,\$d; s/@VERSION@/${version#* }/" "$template"
    describe
    sed '1,/^@COMMANDS@$/d' "$template"
} >"$output.new"
mv "$output.new" "$output"
