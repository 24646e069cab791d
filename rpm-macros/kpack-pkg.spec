# On EL8, build with: --define 'kpack_python /usr/bin/python3.11'
# Add --with pip_modules where the repositories lack our Python modules, and pip installed them.
%bcond_with pip_modules
%global interpreter %{?kpack_python}%{!?kpack_python:/usr/bin/python3}
%global python_abi %(%{interpreter} -c 'import sysconfig; print(sysconfig.get_python_version())')
%global site_packages %{_prefix}/lib/python%{python_abi}/site-packages

# One selector each. `make tables` writes this list from the table in gpu/table.py.
%global processors %{expand:
  gfx803 gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c gfx940 gfx941 gfx942 gfx950
  gfx1010 gfx1011 gfx1012 gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100
  gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154 gfx1170 gfx1171 gfx1172 gfx1200
  gfx1201 gfx1250 gfx1250-strict gfx1251 gfx1310 gfx9-generic gfx9-4-generic gfx10-1-generic
  gfx10-3-generic gfx11-generic gfx11-7-generic gfx12-generic gfx12-5-generic gfx13-generic}

Name:           kpack-pkg
Version:        0.2.0
Release:        1%{?dist}
Summary:        Split HIP fat binaries into one package per GPU
License:        MIT
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64 ppc64le riscv64
BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  %{interpreter}
BuildRequires:  /usr/bin/pod2man
%if %{without pip_modules}
BuildRequires:  python%{python_abi}dist(msgpack) >= 1.0.2
BuildRequires:  python%{python_abi}dist(pyelftools) >= 0.26
BuildRequires:  python%{python_abi}dist(zstandard) >= 0.15.2
Requires:       python%{python_abi}dist(msgpack) >= 1.0.2
Requires:       python%{python_abi}dist(pyelftools) >= 0.26
Requires:       python%{python_abi}dist(zstandard) >= 0.15.2
%endif
Recommends:     python%{python_abi}dist(lz4)

%description
Libraries for AMD GPUs hold device code for every GPU that they support.
kpack-pkg moves that code into one archive per processor, which the HIP
runtime loads on demand. It also shows what device code a file holds, and
chooses the GPUs whose code a machine installs.

%package -n kpack-rpm-macros
Summary:        RPM macros that split HIP fat binaries into one package per GPU
BuildArch:      noarch
Requires:       %{name} = %{version}-%{release}
Requires:       libhipkpack = %{version}-%{release}
# The check of the finished packages uses rpm and rpm2archive.
Requires:       rpm

%description -n kpack-rpm-macros
With these macros, a build moves its device code into one subpackage per
processor, so that users can install only what their GPU needs.

%package -n libhipkpack
Summary:        Lets any HIP runtime load the GPU code of split binaries

%description -n libhipkpack
Libraries that were split with kpack-pkg keep their GPU code in one archive
per processor. This library hands that code to a HIP runtime which cannot
read such archives itself.

%package -n kpack-gfx-none
Summary:        Install no GPU code
BuildArch:      noarch

%description -n kpack-gfx-none
While this empty package is installed, libraries that were split with
kpack-pkg bring no GPU code. It is meant for build roots.

%files -n kpack-gfx-none

%{lua:
for processor in rpm.expand("%{processors}"):gmatch("[%w-]+") do
  local name = "-n kpack-" .. processor
  print(table.concat({
    "%package " .. name,
    "Summary: Install GPU code for " .. processor .. " only",
    "BuildArch: noarch",
    "%description " .. name,
    "While this empty package is installed, libraries that were split with",
    "kpack-pkg bring their code for " .. processor .. " instead of every GPU's.",
    "%files " .. name, "",
  }, string.char(10)))
end
}

%prep
%setup -q

%build
make -C bridge CFLAGS='%{optflags}' LDFLAGS='%{?build_ldflags}'
pod2man --utf8 --name KPACK-PKG --center '' --release %{version} docs/kpack-pkg.pod kpack-pkg.1
printf '%%s\n' '#!%{interpreter}' 'import sys' 'from kpack_pkg.cli.main import main' \
    'sys.exit(main())' > launcher

%install
make -C bridge install DESTDIR=%{buildroot} PREFIX=%{_prefix} LIBDIR=%{_libdir}
mkdir -p %{buildroot}%{site_packages}
cp -r kpack_pkg %{buildroot}%{site_packages}
install -D -m 755 launcher %{buildroot}%{_bindir}/kpack-pkg
install -D -m 644 -t %{buildroot}%{_mandir}/man1 kpack-pkg.1
install -D -m 644 -t %{buildroot}%{_prefix}/lib/rpm/macros.d rpm-macros/macros.kpack
install -D -m 644 -t %{buildroot}%{_prefix}/lib/rpm/fileattrs rpm-macros/kpack.attr

%check
scripts/self-test %{interpreter} %{buildroot}%{site_packages} %{buildroot}%{_libdir}

%files
%license LICENSE
%doc README.md CHANGELOG.md CONTRIBUTING.md docs
%{_bindir}/kpack-pkg
%{site_packages}/kpack_pkg/
%{_mandir}/man1/kpack-pkg.1*

%files -n kpack-rpm-macros
%doc rpm-macros/kpack.rpmlintrc
%{_prefix}/lib/rpm/macros.d/macros.kpack
%{_prefix}/lib/rpm/fileattrs/kpack.attr

%files -n libhipkpack
%license LICENSE
%{_libdir}/libhipkpack.so.1

%changelog
* Sat Dec 26 2026 The kpack-pkg developers <kpack-pkg@example.org> - 0.2.0-1
- Add repack and prune, and move device debug information to debug packages.

* Fri Dec 25 2026 The kpack-pkg developers <kpack-pkg@example.org> - 0.1.0-1
- First release.
