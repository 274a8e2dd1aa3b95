#!/bin/sh
# Three sites and a hub go from keys to a joint report, in the folder that you name.
# The rows are made up, and each site saves them in its own way.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?name a folder to work in}" && cd "$1"
cp "$here/study.toml" "$here/north.csv" "$here/south.csv" "$here/west.csv" .

# Once: each party makes a key on its own machine, and one lists the public halves.
for party in hub north south west; do
  secure-agg keygen $party --dir keys
done
secure-agg roster --server keys/hub.pub --out roster.toml keys/north.pub keys/south.pub keys/west.pub

# Everyone reads what the study reveals.
secure-agg study --from study.toml

# Each site checks its rows and makes a submission, which it mails to hub.
for site in north south west; do
  secure-agg check --study study.toml $site.csv
  secure-agg submit --roster roster.toml --key keys/$site.key --study study.toml --out $site.sub $site.csv
done

# Hub adds them, and writes report/report.html and a CSV for each statistic.
secure-agg collect --roster roster.toml --key keys/hub.key --study study.toml --out report \
  north.sub south.sub west.sub
