#!/usr/bin/env bash
# Builds the manual into target/book, and checks every link and anchor. Links to other sites are not followed.
set -euo pipefail
cd "$(dirname "$0")/.."

book=$PWD/target/book
staging=$PWD/target/book-source
pages=$staging/docs

fail() {
    echo "build-docs: $*" >&2
    exit 1
}

install_tools() {
    local package program
    # mdbook-mermaid 0.17 works only with mdBook 0.5, so raise the two together.
    for package in mdbook=0.5 mdbook-mermaid=0.17 lychee=0.23; do
        program=${package%=*}
        scripts/install-program.sh "$package" "$program"
        [[ -x .venv/bin/$program ]] || fail "the manual needs $program ${package#*=}, which is not installed."
    done
    PATH=$PWD/.venv/bin:$PATH
}

check_summary() {
    local page missing=()
    for page in docs/*.md; do
        [[ $page == docs/SUMMARY.md ]] || grep -qF "](${page#docs/})" docs/SUMMARY.md || missing+=("$page")
    done
    ((${#missing[@]} == 0)) || fail "docs/SUMMARY.md does not list ${missing[*]}."
}

check_links() {
    lychee --offline --include-fragments --no-progress "$@"
}

# mdBook takes one folder. So the top-level pages join those of docs/ in a copy, where the links between the two lose
# their "../" and "docs/".
stage_pages() {
    rm -rf "$staging"
    mkdir -p "$staging"
    cp -R book.toml docs "$staging"
    cp ./*.md "$pages"
    sed -i -E 's,\]\((\.\./|docs/),](,g' "$pages"/*.md
    # The table of contents is the book's sidebar, and no page.
    sed -i 's,](SUMMARY\.md,](introduction.md,g' "$pages"/*.md
    # Some file systems cannot hold SECURITY.html beside security.html.
    mv "$pages/SECURITY.md" "$pages/security-policy.md"
    sed -i 's,](SECURITY\.md,](security-policy.md,g' "$pages"/*.md
}

# Copies in the other files that pages link to, such as examples. A folder gets a list of its files, as on a git host.
stage_linked_files() {
    local path files
    grep -ohP '\]\(\K[^)#]+' "$pages"/*.md | sort -u | while read -r path; do
        [[ -e $path && $path != *.md && $path != /* && $path != *..* ]] || continue
        files=$(find "$path" \( -name target -o -name __pycache__ \) -prune -o -type f ! -name '*.md' -print | sort)
        xargs -r -d '\n' cp --parents --target-directory "$pages" <<<"$files"
        if [[ -d $path ]]; then
            list_folder "${path%/}" <<<"$files" >"$pages/$path/index.html"
        fi
    done
}

list_folder() {
    local folder=$1 file
    echo "<!DOCTYPE html><meta charset=\"utf-8\"><title>$folder</title><h1>$folder</h1><ul>"
    while read -r file; do
        echo "<li><a href=\"${file#"$folder"/}\">${file#"$folder"/}</a></li>"
    done
    echo "</ul>"
}

# Writes the scripts that draw the diagrams, and names them in the copy of book.toml.
stage_mermaid() {
    RUST_LOG=warn mdbook-mermaid install "$staging"
    # To redraw when the theme changes, they look for its buttons, but by the ids of mdBook 0.4.
    sed -i -E "s/getElementById\((dark|light)Theme\)/getElementById('mdbook-theme-' + \1Theme)/" \
        "$staging/mermaid-init.js"
}

install_tools
check_summary
check_links ./*.md docs/*.md || fail "the links above are broken."

stage_pages
stage_linked_files
stage_mermaid
MDBOOK_LOG=warn mdbook build "$staging" --dest-dir "$book"
check_links --index-files index.html "$book"/*.html || fail "the links above work on a git host, but not in the book."

echo "The manual is at target/book/index.html."
