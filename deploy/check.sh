#!/bin/sh
# Checks each file here with its own tool. It needs docker with Compose, helm, promtool and systemd-analyze.
set -eu
cd "$(dirname "$0")"

SHIELDWALL_ADVERTISE=fl.example.org:7443 docker compose config --quiet
helm lint --strict helm --set image=shieldwall,advertise=fl.example.org:7443,dataClaim=test,storage.className=fast
promtool check config --syntax-only prometheus/prometheus.yml
promtool check rules prometheus/alerts.yml

# The units' program need not be installed here.
units="$(mktemp -d)"
trap 'rm -r "$units"' EXIT
for unit in systemd/*.service; do
    sed 's|/opt/shieldwall/bin/shieldwall|/bin/true|' "$unit" >"$units/${unit##*/}"
    systemd-analyze verify --recursive-errors=no "$units/${unit##*/}"
    systemd-analyze security --offline=true --threshold=30 "$units/${unit##*/}" >/dev/null
done
