#!/bin/sh
# configure.sh ROOT: installs the packages that are unpacked in ROOT from ROOT/archives. Runs in private namespaces.
cd "$1" || exit
mkdir -p dev proc var/lib/dpkg
mount --rbind /dev dev
mount -t proc proc proc
touch var/lib/dpkg/status
ln -sf mawk usr/bin/awk
# This policy tells the packages' scripts not to start any service.
printf '#!/bin/sh\nexit 101\n' >usr/sbin/policy-rc.d
chmod +x usr/sbin/policy-rc.d

dpkg_inside() {
  env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$(command -v chroot)" . \
    dpkg --force-depends --force-unsafe-io --force-confnew \
    --path-exclude='/usr/share/doc/*' --path-exclude='/usr/share/locale/*' "$@"
}
# The other packages' scripts expect the users and folders that these packages create.
dpkg_inside --install archives/base-passwd_*.deb
dpkg_inside --install archives/base-files_*.deb archives/dpkg_*.deb archives/libc6_*.deb
dpkg_inside --unpack archives/*.deb
dpkg_inside --configure --pending
