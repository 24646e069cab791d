%global kpack_arches gfx900;gfx90a;gfx1030
# The builders compiled without debug information.
%global debug_package %{nil}

Name:           sharded
Version:        1
Release:        1%{?dist}
Summary:        Library whose GPU code was built on three machines
License:        MIT
BuildRequires:  kpack-rpm-macros
%{?kpack_requires}

%description
This is an example of joining shards with the kpack macros.

%{?kpack_packages}

%install
cp -a %{_sourcedir}/gfx900/. %{buildroot}
%kpack_offload --shard %{_sourcedir}/gfx90a --shard %{_sourcedir}/gfx1030

%files
/usr/lib/sharded/

%changelog
* Thu Jan 01 2026 The kpack-pkg developers <kpack-pkg@example.org> - 1-1
- Join three shards.
