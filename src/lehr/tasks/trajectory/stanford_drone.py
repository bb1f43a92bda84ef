"""Stanford Drone (Robicquet et al. 2016) in TrajNet's split, in the copy that comes with SocialVAE (Xu et al. 2022)."""

import csv
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np

from lehr.files.downloads import github_file
from lehr.files.rows import TableOptions
from lehr.files.text import read_lines
from lehr.tasks.trajectory.reading import read_recording
from lehr.tasks.trajectory.recording import Recording
from lehr.tasks.trajectory.splitting import Parts, TrackData

_SOURCE = ("xupei0610/SocialVAE", "eb23cbae562bac2c2dcf0d81529e6ab2ac280962")
_FRAMES_IN_A_STEP = 12
_VALIDATION = ("train/gates_1", "train/hyang_6", "train/nexus_7")  # it has no such split of its own


class StanfordDrone(TrackData):
    """The files are in metres. With `unit="px"` the model is not told each camera's scale."""

    source = "Stanford Drone"
    way_of_splitting = "Split by whole recordings into"

    def __init__(self, unit: Literal["m", "px"] = "m", **windows: Any) -> None:
        super().__init__(**windows)
        self.unit = unit

    def radius_at(self, scale: float) -> float:
        """It is given in metres, so that one recipe serves both units."""
        return super().radius_at(1) * scale

    def recordings(self) -> list[Recording]:
        measures = csv.DictReader(read_lines(_fetched("H_SDD", _MEASURES_CHECKSUM), None), delimiter="\t")
        pixels = {Path(row["File"]).stem: float(row["Ratio"]) for row in measures if row["Version"] == "A"}
        recordings = []
        for name, sha256 in _CHECKSUMS.items():
            read = read_recording(_fetched(name, sha256), TableOptions(" ", header=False, columns=[0, 1, 2, 3]))
            pixel, steps = pixels[Path(name).name], (read.times // _FRAMES_IN_A_STEP).astype(np.int64)
            read = replace(read, name=name, times=steps, pixel=pixel)
            if self.unit == "px":
                read = replace(read, positions=read.positions / pixel, in_pixels=True, pixel=1.0)
            recordings.append(read)
        return recordings

    def parts(self, recordings: list[Recording]) -> Parts:
        parts: Parts = {"train": [], "val": [], "test": []}
        for each in recordings:
            parts["val" if each.name in _VALIDATION else each.name.partition("/")[0]].append(each)
        return parts


def _fetched(name: str, sha256: str) -> Path:
    return github_file(str(PurePosixPath("sdd", name).parent), *_SOURCE, f"data/sdd/{name}.txt", sha256).fetch()


_MEASURES_CHECKSUM = "5c485db905a9c7f502d5a6a4bcd2ba76d6a8cfca2ae1ac9f5e9d1deb81784242"
_CHECKSUMS = {
    "test/coupa_0": "4621c6475d6b4562b553bed5a049462302f1536d2b8fd856b1f000205469fabb",
    "test/coupa_1": "9f85b1a33c78dbcbd9e2144730b9ed931f17c02fce524618f3daffd148f37f22",
    "test/gates_2": "c5efaf1a2d6dad7d9b09db78c9802c452dc9367b9c010cb0557af1602abdc954",
    "test/hyang_0": "3cb7eaa77a8cee1f68bde6f9426141023d97ed69f04ad42ab047d2af28c5eb78",
    "test/hyang_1": "a0d8f80007fb116f30f456a65c2b6d30be55e0dded8fbb300e4409a4ca73796e",
    "test/hyang_3": "279ec158408307767bcce452b66fb026609fbae91c3dff4c834eb6b61a46b843",
    "test/hyang_8": "6c6bf0e1b91f25e09c19aa252147edbeb4831f0a1a0e40e34159970606c39d24",
    "test/little_0": "b05abf3009811312b9d784a68c427aa909664e41140e22735fd5ff9d00e3f91c",
    "test/little_1": "eea513b5cfc22cfc06a9f4de4fb187b6bb4f2a8b528c2f902d2a05859e0159f1",
    "test/little_2": "6c4cf4c1b28c281719e20b507939153d0e94d3f3bda32fdb5009d8019ec4fc38",
    "test/little_3": "ec159998303aafe13b1fc2367bc15833cc91f32cf63bac33efd16fc1ce9be45a",
    "test/nexus_5": "b76dac779934a4b7a583992d081da1fc38c3bcc03b99586e7bc10da08206ccc1",
    "test/nexus_6": "04c06b05900ec2ca4e2710493477727ac3d15b425124924fbfcf650531bf3ef4",
    "test/quad_0": "f03067d336ff2b04ed4323fdd3d94090f677829b8e76187499ca621bf51c3870",
    "test/quad_1": "643011d85568af46096117e8eec31b3872477ab945eb448911e6556d985a05c4",
    "test/quad_2": "fee629c61dfeb12b3089b12afd030260a025d35f8fe68806e03c691baa8151f5",
    "test/quad_3": "c5d99e472e30c16f29968d4ce50c24dee1b4f852f47e9773dbfd8bce8f5f7311",
    "train/bookstore_0": "f522187446a36eb7ac929bf51a931787917be1a5cbd3adad4709cd5e7bcd21b4",
    "train/bookstore_1": "c7c2e145c49d78fcbb6eb4535a75c67b503f9be19379ba83f4bd14333114bc61",
    "train/bookstore_2": "0b8d6383c7b40ad6c33889b7f4a5ac8321b0804ffc2b032fa9532c2652f6075d",
    "train/bookstore_3": "18065be9993379e31724082a08ae22333e11e514c3a2bf19867ff0036d2c82fc",
    "train/coupa_3": "805376b9094956983b0808f248e330535d607bc810e358599fd38e781b987e72",
    "train/deathCircle_0": "2ba3d9bfd119a220a012ff50fdf2a056fbdb92ea67a03eb621064ce13e6270b9",
    "train/deathCircle_1": "c00dfb8e3ba47425ea0fbe477f546ea5376632e1b05270e0b603259a609757b5",
    "train/deathCircle_2": "35a04c8cdd3d1c9b5e1baa55ac54417060dc7904b37a686840c4dfb7aafd11de",
    "train/deathCircle_3": "2960b79965d196f38dbb0f2793fd6881af83268fa405dd55d635e81c60c92e2c",
    "train/deathCircle_4": "ddb7c35de1e2b2fbd373345c8ebb9b7e65569f164995739e16b284838038367d",
    "train/gates_0": "af9b4eead9d9f4e17b85936893ca6db0c46e2a3f695ef4ce28e4580d7a28b48a",
    "train/gates_1": "a95d05cb4f389a2650abeb6d07d7002bf858c345b5e8baf2f30d1feac13e43fe",
    "train/gates_3": "333b3db4991d7a7ac1f48aa41419ee3bce0acc5f342acf99a9eb12d3b8dcc94e",
    "train/gates_4": "6a837c176c16dd1161b0e7bede28d85f90423a8dd7ea6ea3d1c474280ad455e8",
    "train/gates_5": "4948ae45b717c91dc3f5e0674a09ce2e9f5a1278a73e3d1191a6120e7787e984",
    "train/gates_6": "52890fab6fa3b4c2e1000fecf1cb3dcb51b2d91c07c972cc27b27f127e1e77bc",
    "train/gates_7": "a45a3f218e55e888ebe89a872f7653e5160f0e4e2cc24d028dd3c035a1d8d1db",
    "train/gates_8": "c849a3850044a9fa5649af9ca5ad8c5e82be49b4baf28cccb3abb7db7b34ca30",
    "train/hyang_4": "5168cba63405d27f02f2b2417e78d1c3766e97f9a31fa48b7a711b68fcd2010d",
    "train/hyang_5": "3732d7b28337d44a4987a7487796f060450cf28168ed3c8c45b601ab2c1026ac",
    "train/hyang_6": "d81c94c75fef8248efe83ea8863e49bbea9a43b2c18e1273020a97c185826c15",
    "train/hyang_7": "b988fcb8873f4c8289abef8145e96dbe275eaf090740d78dc6df734863abfacf",
    "train/hyang_9": "10670dd480ce98affd06a9109b3203ade99f6b654f1a65612cf40bf5b71f7a11",
    "train/nexus_0": "f9338eccb9a0c46b5be7095b6e727957b1ead39cb6c4196c7610e057002e938a",
    "train/nexus_1": "83138417f47cf1acdd34161cb4da5848c82bac5b108612deffe7d365af17d454",
    "train/nexus_3": "a7f529ba37788f1d417cd21593e53262588004609c73d5de7f248f83074c5757",
    "train/nexus_4": "3321a2d6476643a2b5ea7ff48c99ac61deb300fcff2969ba32b159d2c26eaa01",
    "train/nexus_7": "e8aa91d3d56a3e83c0474d7654d83e10dde324c4dc564284d0edc7ffb73f4bf8",
    "train/nexus_8": "3f6eccbb794d3b07c514c0962d7224a76e7abc49bece293bc3f9e4b01a7e4e73",
    "train/nexus_9": "d647b64d106f63264c37d9340fe1512480d3d5c88cd67e9e45d492affa66b7f3",
}
