#!/usr/bin/env bash
# The links between the Markdown pages. Usage: docs_test.sh NAME
# shellcheck source=tests/packaging/scripts/harness.sh
source "$(dirname "$0")/harness.sh"
cd "$WORK"

# prose PAGE
# Prints the page without its code blocks.
prose() { awk '/^ *```/ { fenced = !fenced; next } !fenced' "$1"; }

# anchors PAGE
# Prints each heading's anchor, as GitHub makes it. A repeated heading gets a number.
anchors() {
  prose "$1" | sed -nE '/^#+ /{s/^#+ +//; s/\]\([^)]*\)//g; s/[^[:alnum:] _-]//g; s/ /-/g; p}' |
    awk '{ name = tolower($0); print name (seen[name] ? "-" seen[name] : ""); seen[name]++ }'
}

# links PAGE
# Prints the target of each link and image that has no scheme, except in code.
links() {
  # shellcheck disable=SC2016  # The backquotes are Markdown's.
  prose "$1" | sed 's/`[^`]*`//g' | { grep -oE '\]\([^) ]+' || true; } | sed -E 's/^..//; /^[a-z]+:/d'
}

# broken_links PAGE...
broken_links() {
  local page link path target
  for page; do
    while read -r link; do
      path=${link%%#*}
      target=$page
      [[ -z $path ]] || target=$(dirname "$page")/$path
      if [[ ! -e $target ]]; then
        echo "$page: $link: no such file"
      elif [[ $link == *.md#* || $link == \#* ]] && ! grep -qxF -- "${link#*#}" <(anchors "$target"); then
        echo "$page: $link: no such heading"
      fi
    done < <(links "$page")
  done
}

test_every_relative_link_leads_somewhere() {
  local pages broken
  cd "$ROOT"
  mapfile -t pages < <(find ./*.md cmake daemons docs proto scripts shared supervisor systemd tests tools \
    -name node_modules -prune -o -name '*.md' -print)
  expect_text <(printf '%s\n' "${pages[@]}") '^docs/architecture\.md$'
  broken=$(broken_links "${pages[@]}")
  [[ -z $broken ]] || die "broken links:"$'\n'"$broken"
}

test_broken_links_are_found() {
  mkdir docs
  cat >docs/b.md <<'END'
# The store's `--flag`
## Twice
## Twice
```sh
# A comment
```
END
  cat >a.md <<'END'
# Top
[`good`](docs/b.md#the-stores---flag), [good](docs/b.md#twice-1), [good](#top), [good](docs)
[elsewhere](https://example.org/none), `[code](none.md)`
[bad](none.md), [bad](docs/b.md#a-comment), [bad](#none)
END
  expect_equal "$(broken_links a.md docs/b.md)" "a.md: none.md: no such file
a.md: docs/b.md#a-comment: no such heading
a.md: #none: no such heading"
}

"test_$1"
