# Untested: CI parses this file, but it has never been built on Fedora or RHEL.

Name:           haul
Version:        0.2.0
Release:        1%{?dist}
Summary:        Tools that move data over RDMA, shared memory or TCP
License:        MIT
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(check)
BuildRequires:  pkgconfig(jemalloc) >= 5.2.1
BuildRequires:  pkgconfig(libcrypto)
BuildRequires:  pkgconfig(libssl)
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  pkgconfig(liburcu-bp)
BuildRequires:  pkgconfig(liburing)
BuildRequires:  pkgconfig(libmicrohttpd)
BuildRequires:  pkgconfig(libxxhash)
BuildRequires:  pkgconfig(nbdkit)
BuildRequires:  systemd-rpm-macros
Requires:       libhaul%{?_isa} = %{version}-%{release}

%description
The haul command serves and copies files, and explains a host's RDMA set-up.
haul-bench measures throughput and latency.

%package -n libhaul
Summary:        Transfer engine for RDMA, shared memory and TCP

%description -n libhaul
libhaul moves bytes between the memory of two processes, for storage systems.
Every operation gets one result by its deadline, which returns its buffer.

%package -n libhaul-devel
Summary:        Header and manual for libhaul
Requires:       libhaul%{?_isa} = %{version}-%{release}

%description -n libhaul-devel
What is needed to build programs that use libhaul.

%package -n nbdkit-haul-plugin
Summary:        Block device from a file that haul serves
Requires:       libhaul%{?_isa} = %{version}-%{release}
Requires:       nbdkit-server

%description -n nbdkit-haul-plugin
An nbdkit plugin that presents a file served by haul as a block device.

%prep
%autosetup

%build
%configure --disable-silent-rules --with-check --with-liburing --with-libmicrohttpd --with-nbdkit
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete
install -Dpm 644 packaging/haul-serve.service %{buildroot}%{_unitdir}/haul-serve.service
install -Dpm 644 packaging/haul.sysusers %{buildroot}%{_sysusersdir}/haul.conf

%check
%make_build check

%post
%systemd_post haul-serve.service

%preun
%systemd_preun haul-serve.service

%postun
%systemd_postun_with_restart haul-serve.service

%files
%{_bindir}/haul
%{_bindir}/haul-bench
%{_datadir}/bash-completion/
%{_mandir}/man1/haul*
%{_sysusersdir}/haul.conf
%{_unitdir}/haul-serve.service

%files -n libhaul
%license LICENSE
%{_libdir}/libhaul*.so.0*
%{_mandir}/man7/*

%files -n libhaul-devel
%{_docdir}/haul/
%{_includedir}/haul*
%{_libdir}/libhaul*.so
%{_libdir}/pkgconfig/haul*.pc
%{_mandir}/man3/*

%files -n nbdkit-haul-plugin
%{_libdir}/nbdkit/plugins/nbdkit-haul-plugin.so
%{_mandir}/man1/nbdkit-haul-plugin.1*

%changelog
* Thu Dec 31 2026 The haul authors <maintainers@haul.invalid> - 0.2.0-1
- New upstream release

* Fri Dec 25 2026 The haul authors <maintainers@haul.invalid> - 0.1.0-1
- First release
