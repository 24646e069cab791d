# Repackages Debian's librocrand1. From this folder:
#   ./fetch "$(rpm --eval %%_sourcedir)/upstream" && rpmbuild -bb rocrand.spec
# Add --define 'kpack_arches …' if `kpack-pkg scan` shows other targets than Debian 12's.
%{!?kpack_arches:%global kpack_arches gfx803;gfx900;gfx906;gfx908;gfx90a;gfx1030}
# The library comes stripped.
%global debug_package %{nil}

Name:           rocrand
Version:        0~example1
Release:        1%{?dist}
Summary:        Random numbers on AMD GPUs, split by processor
License:        MIT AND BSD-3-Clause
BuildRequires:  kpack-rpm-macros
%{?kpack_requires}

%description
This is Debian's rocRAND library, repackaged as an example of the kpack macros.

%{?kpack_packages}

%install
mkdir -p %{buildroot}%{_libdir}
cp -a %{_sourcedir}/upstream/usr/lib/*/librocrand.so.* %{buildroot}%{_libdir}
chmod 755 %{buildroot}%{_libdir}/librocrand.so.*
%kpack_offload

%files
%{_libdir}/librocrand.so.*

%changelog
* Thu Jan 01 2026 The kpack-pkg developers <kpack-pkg@example.org> - 0~example1-1
- Repackage Debian's librocrand1.
