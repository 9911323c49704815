#!/bin/sh
# Usage: image.sh PREFIX TAG, in an empty directory.
# Makes a Docker image from a conda-forge RabbitMQ and the programs of this machine that it needs,
# laid out like the official image. No registry is involved.
set -eu
prefix=$1 tag=$2
PATH=$PATH:/usr/sbin:/sbin

mkdir -p root/bin root/etc/rabbitmq/conf.d root/tmp root/usr root/var/lib/rabbitmq root/var/log/rabbitmq
ln -s ../bin root/usr/bin
chmod 1777 root/tmp root/var/lib/rabbitmq root/var/log/rabbitmq

programs=
for name in basename cat date df dirname env expr getconf id ip readlink sed sh sleep uname; do
  path=$(command -v "$name") || { echo "install the program $name" >&2; exit 1; }
  cp -L "$path" root/bin/
  programs="$programs $path"
done
# shellcheck disable=SC2086
ldd $programs "$prefix"/lib/erlang/erts-*/bin/beam.smp "$prefix"/lib/erlang/erts-*/bin/erl_child_setup |
  grep -o '[[:space:]]/[^ ]* (' | tr -d ' \t(' | grep -vF "$prefix/" | sort -u |
  xargs cp -L --parents -t root

printf '%s\n' root:x:0:0::/var/lib/rabbitmq:/bin/sh rabbitmq:x:999:999::/var/lib/rabbitmq:/bin/sh >root/etc/passwd
echo 'hosts: files dns' >root/etc/nsswitch.conf
echo '[rabbitmq_management].' >root/etc/rabbitmq/enabled_plugins
echo 'loopback_users.guest = false' >root/etc/rabbitmq/conf.d/10-defaults.conf

tar -c --exclude=perl5 --exclude='*.a' -C root . -C / "${prefix#/}/lib" | docker import \
  --change "ENV PATH=$prefix/lib/rabbitmq/sbin:$prefix/lib/erlang/bin:/bin" \
  --change 'ENV HOME=/var/lib/rabbitmq LANG=C.UTF-8 RABBITMQ_LOGS=- RABBITMQ_SCHEDULER_BIND_TYPE=u' \
  --change 'ENV RABBITMQ_CONFIG_FILE=/etc/rabbitmq/rabbitmq.conf' \
  --change 'ENV RABBITMQ_ADVANCED_CONFIG_FILE=/etc/rabbitmq/advanced.config' \
  --change 'ENV RABBITMQ_CONFIG_FILES=/etc/rabbitmq/conf.d' \
  --change 'ENV RABBITMQ_ENABLED_PLUGINS_FILE=/etc/rabbitmq/enabled_plugins' \
  --change 'ENV RABBITMQ_LOG_BASE=/var/log/rabbitmq RABBITMQ_MNESIA_BASE=/var/lib/rabbitmq/mnesia' \
  --change 'VOLUME /var/lib/rabbitmq' \
  --change 'CMD ["rabbitmq-server"]' \
  - "$tag"
