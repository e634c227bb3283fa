# Sourced after venv.sh by the scripts that run others' programs.

# isolated FOLDER COMMAND...: runs the command with FOLDER first on PATH, an empty environment,
# a temporary HOME and no network but loopback. If the namespace cannot be had, nothing runs.
isolated() {
  local programs ip node
  programs=$(cd "$1" && pwd)
  shift
  ip=$(PATH=$PATH:/usr/sbin:/sbin command -v ip) || { echo "error: needs ip, from iproute2" >&2; exit 2; }
  node=$(node -p process.execPath)
  home=$(mktemp -d)
  trap 'rm -rf "$home"' EXIT
  unshare --map-root-user --net \
    env -i "HOME=$home" "PATH=$programs:$(dirname "$node"):/usr/bin:/bin" LANG=C.UTF-8 \
    sh -c '"$0" link set lo up && exec "$@"' "$ip" "$@"
}
