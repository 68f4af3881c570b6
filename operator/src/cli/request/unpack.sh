# shellcheck shell=sh
for program in cat tar gzip; do
  command -v $program >/dev/null && continue
  echo "cannot unpack the code: the image has no $program. Add it, or build the code into the image and use --no-code" >&2
  exit 127
done
umask 0
cat /.trainyard-code/parts/* | tar -xzof - -C /.trainyard-code/files
