# Sourced by the other scripts: makes .venv, installs the project with the extras in $1, and sets
# $root and $bin. It installs again only when setup.cfg has changed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv="$root/.venv"

if [ ! -d "$venv" ]; then
  for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python ""; do
    [ -n "$python" ] || { echo "mcp-sub-server needs Python 3.11 or later" >&2; exit 1; }
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  # Half a venv, as Debian leaves one without python3-venv, would spoil every later run.
  trap 'rm -rf "$venv"' EXIT
  "$python" -m venv "$venv" >&2
  trap - EXIT
fi
bin="$venv/bin"
[ -d "$bin" ] || bin="$venv/Scripts"

stamp="$venv/installed-${1:-base}"
if ! cmp -s "$root/setup.cfg" "$stamp"; then
  # To stderr: under --stdio, stdout belongs to the protocol.
  echo "installing into $venv, which can take a minute or two" >&2
  "$bin/python" -m pip install --quiet --disable-pip-version-check \
    --editable "$root${1:+[$1]}" >&2 </dev/null
  cp "$root/setup.cfg" "$stamp"
fi
