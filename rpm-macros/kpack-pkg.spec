# On EL8, build with: --define 'kpack_python /usr/bin/python3.11'
# Add --with pip_modules where the repositories lack our Python modules, and pip installed them.
%bcond_with pip_modules
%global interpreter %{?kpack_python}%{!?kpack_python:/usr/bin/python3}
%global python_abi %(%{interpreter} -c 'import sysconfig; print(sysconfig.get_python_version())')
%global site_packages %{_prefix}/lib/python%{python_abi}/site-packages

Name:           kpack-pkg
Version:        0.3.0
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
* Tue Dec 29 2026 The kpack-pkg developers <kpack-pkg@example.org> - 0.3.0-1
- Replace the selector packages with the selection that kpack-pkg select makes.
- CHANGELOG.md has the upgrade steps, and the other changes.

* Sat Dec 26 2026 The kpack-pkg developers <kpack-pkg@example.org> - 0.2.0-1
- Add repack and prune, and move device debug information to debug packages.

* Fri Dec 25 2026 The kpack-pkg developers <kpack-pkg@example.org> - 0.1.0-1
- First release.
