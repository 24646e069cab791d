"""The Python API: a thin face on the engine. Import these names from `kpack_pkg`."""

from kpack_pkg.api.archive import PackedKernelArchive as PackedKernelArchive
from kpack_pkg.api.offloading import kpack_offload_binary as kpack_offload_binary
from kpack_pkg.api.offloading import offload_tree as offload_tree
from kpack_pkg.api.repack_and_prune import prune_paths as prune_paths
from kpack_pkg.api.repack_and_prune import repack_packages as repack_packages
from kpack_pkg.api.surgery import ElfSurgery as ElfSurgery
from kpack_pkg.api.surgery import add_kpack_ref_section as add_kpack_ref_section
from kpack_pkg.api.surgery import read_kpack_ref_marker as read_kpack_ref_marker
from kpack_pkg.api.surgery import rewrite_hipfatbin_magic as rewrite_hipfatbin_magic
from kpack_pkg.api.surgery import verify_no_fatbin_relocations as verify_no_fatbin_relocations
from kpack_pkg.base.errors import KpackError as KpackError
from kpack_pkg.base.errors import NotFatBinaryError as NotFatBinaryError
from kpack_pkg.hip.wrappers import HIPF_MAGIC as HIPF_MAGIC
from kpack_pkg.hip.wrappers import HIPK_MAGIC as HIPK_MAGIC
from kpack_pkg.hip.wrappers import WRAPPER_SIZE as WRAPPER_SIZE
