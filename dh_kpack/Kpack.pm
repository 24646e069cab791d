# What the dh_kpack commands share: Dh_Lib reads the options, and Python does the work.
package Debian::Debhelper::Kpack;

use strict;
use warnings;
use Debian::Debhelper::Dh_Lib;
use Exporter 'import';
use File::Basename ();

our @EXPORT = qw(run_kpack setting_options);

# The kpack-pkg that was installed with this command, if there is one.
my $program = File::Basename::dirname($0) . '/kpack-pkg';
$program = 'kpack-pkg' if not -x $program;

# Python has the table of settings. Return their specifications for Getopt::Long.
sub setting_options {
	no warnings 'exec';
	open(my $pipe, '-|', $program, 'getopt') or error("cannot run $program: $!; install kpack-pkg");
	my @specifications = map { split } <$pipe>;
	close($pipe) or error("$program cannot list the options; install the same version of it");
	return @specifications;
}

sub compat_level {
	my $level = 10;
	$level++ until compat($level, 1);
	return $level;
}

sub run_kpack {
	my ($step, @options) = @_;
	my @packages = grep { not package_is_arch_all($_) } @{$dh{DOPACKAGES}};
	return if not @packages;

	my @command = ($program, 'dh', $step, @options);
	push @command, '--compat=' . compat_level(), '--jobs=' . job_count();
	push @command, '--multiarch=' . dpkg_architecture_value('DEB_HOST_MULTIARCH');
	push @command, '--dbgsym-type=' . DBGSYM_PACKAGE_TYPE;
	if ($step eq 'split') {
		isnative($packages[0]);    # which reads the changelog
		push @command, "--source-version=$dh{VERSION}";
	}
	push @command, map { "--buildable=$_" } getpackages('arch');
	push @command, map { "--exclude=$_" } @{$dh{EXCLUDE} // []};
	push @command, '--sequence' if $ENV{DH_KPACK_SEQUENCE};
	push @command, '--quiet' if $dh{QUIET};
	push @command, '--dry-run' if $dh{NO_ACT};
	for my $package (@packages) {
		push @command, "--package=$package=" . tmpdir($package);
		my $settings = $step eq 'split' && pkgfile($package, 'kpack');
		push @command, "--settings-file=$package=$settings" if $settings;
	}
	verbose_print(escape_shell(@command));

	# Not doit(): it would skip the dry run, and bury Python's message under the command line.
	system { $program } @command;
	error("cannot run $program: $!; install kpack-pkg") if $? == -1;
	error("$program was killed by signal " . ($? & 127)) if $? & 127;
	exit($? >> 8) if $?;
}

sub job_count {
	my $jobs = get_buildoption('parallel');
	return $jobs && $jobs =~ /\A[1-9][0-9]*\z/ ? $jobs : 1;
}

1;
