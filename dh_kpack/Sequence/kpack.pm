# dh add-on for `dh $@ --with kpack` and Build-Depends: dh-sequence-kpack.
use strict;
use warnings;

# dh_missing is the one command that comes just before dh_dwz and dh_strip in
# both compat 13 and 14. An add-on loaded by Build-Depends-Arch may only insert.
insert_after('dh_missing', 'dh_kpack');
insert_before('dh_installdeb', 'dh_kpack_restore');
insert_after('dh_gencontrol', 'dh_kpack_gencontrol');
insert_after('dh_builddeb', 'dh_kpack_builddeb');

# Tells dh_kpack that the later commands will run.
$ENV{DH_KPACK_SEQUENCE} = 1;

1;
