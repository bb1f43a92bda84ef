"""A sweep's folder: sweep.json, a numbered run folder for each job, and for a search its study."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from lehr.config import Catalog
from lehr.credentials import hidden
from lehr.errors import DamagedFile, InputError
from lehr.files.atomic import write_atomically
from lehr.storage.folder import FORMAT, read_versioned

_PLAIN = re.compile(r"\+*(hydra\.)?launcher\.(?!setup|additional|srun|python)\w+=[\w:,.-]+")
_PLAIN_OF_HYDRA = re.compile(
    r"\+*hydra(/launcher|/sweeper(/sampler)?|\.mode|\.verbose|\.job\.(chdir|name)"
    r"|\.sweeper\.(n_trials|n_jobs|minutes|direction|max_failure_rate|(sampler|pruner)\.[a-z]\w*))=[\w.-]+"
    r"|hydra\.sweep\.subdir=(\w|\$\{hydra\.job\.(num|override_dirname)\})+"
)


class SweepFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.record_path = self.path / "sweep.json"
        self.study_path = self.path / "study.journal"
        self.results_path = self.path / "optimization_results.yaml"
        self.preset_path = self.path / "conf" / "experiment" / "best.yaml"

    def read_record(self) -> dict[str, Any]:
        keys = {"arguments": list, "identity": dict, "errors": dict, "seconds": float}
        try:
            return read_versioned(self.record_path, keys)
        except DamagedFile as error:
            raise DamagedFile(f"{error} Delete it and repeat the sweep's command, which keeps its runs.") from error

    def stored_arguments(self) -> list[str]:
        """The arguments that resume the sweep.

        The folder may be someone else's, so they may not read the environment, nor give a scheduler commands to run.
        """
        record = self.read_record()
        if "application" in record:
            raise InputError(f"{self.path} is a search of {record['application']}. To carry it on, repeat its command.")
        arguments = [
            text for text in map(str, record["arguments"]) if not re.match(r"\+*(run_dir|hydra.sweep.dir)=", text)
        ]
        for argument in arguments:
            is_plain = _PLAIN.fullmatch(argument) or _PLAIN_OF_HYDRA.fullmatch(argument)
            if not is_plain and re.search(r"\$|launcher[.:]|sweep.params|sweep.cases|^\W*hydra\b", argument):
                raise InputError(f"{self.record_path} holds `{argument}`. To carry it on, type its command again.")
        return arguments

    def write_record(self, record: dict[str, Any]) -> None:
        record = record | {key: hidden(record[key]) for key in ("errors", "arguments")}
        write_atomically(self.record_path, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def resume_command(self, catalog: Catalog) -> str:
        return shlex.join(["lehr", "resume", str(self.path), *catalog.as_arguments()])
