"""Downloads the files of cases, and does nothing else."""

from collections.abc import Sequence

from ci_tools.model.case import Case, RemoteFile, files_of
from ci_tools.run.config import Config
from ci_tools.run.schedule import PARALLEL_DOWNLOADS
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.util.errors import InfrastructureError, describe_os_error
from ci_tools.util.workers import Workers


def remote_files(cases: Sequence[Case], config: Config) -> list[RemoteFile]:
    wanted = (
        case.modules if case.compile_only or config.options.compile_only else case
        for case in cases
        if not case.skip_reason(config.target)
    )
    found = (file for part in wanted for file in files_of(part) if isinstance(file, RemoteFile))
    return list(dict.fromkeys(found))


def fetch_all(files: Sequence[RemoteFile], config: Config) -> dict[RemoteFile, Artifact | str]:
    """Each file, or why it could not be had. One failure does not stop the others."""

    def fetch(file: RemoteFile) -> Artifact | str:
        try:
            return config.store.get(file)
        except InfrastructureError as error:
            return str(error)
        except OSError as error:
            return describe_os_error(error)

    pool = Workers(PARALLEL_DOWNLOADS)
    try:
        return dict(zip(files, pool.map(fetch, files), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
