"""What was asked: a study's file, with the options of one call on top."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from mmdet_diou.config.find import find
from mmdet_diou.config.load import allow_imports_beside, import_custom_modules, read_file
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.evaluation import (
    DEFAULT_MARGIN,
    DEFAULT_MAX_SEEDS,
    FIRST_SEEDS,
    check_margin,
    check_options,
)
from mmdet_diou.files import work_dirs
from mmdet_diou.study.plan import Published

MAX_SEEDS = 1000

Count = Annotated[int, msgspec.Meta(ge=1)]
Seeds = Annotated[int, msgspec.Meta(ge=1, le=MAX_SEEDS)]
Metrics = Annotated[tuple[Literal["iou", "giou"], ...], msgspec.Meta(min_length=1)]
Values = Annotated[list[Any], msgspec.Meta(min_length=1)]


class StudyFile(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """docs/studies.md describes each key. ``None`` stands for a default that the config decides."""

    base: str
    losses: tuple[Any, ...] | None = None
    own_losses: dict[str, dict[str, Any]] = {}
    custom_imports: dict[str, Any] = {}
    weights: dict[str, Any] = {}
    tex: dict[str, str] = {}
    seeds: Seeds | Literal["auto"] = 3
    max_seeds: Annotated[int, msgspec.Meta(ge=FIRST_SEEDS, le=MAX_SEEDS)] | None = None
    margin: float = 100 * DEFAULT_MARGIN
    nms: tuple[Any, ...] | None = None
    nms_losses: tuple[str, ...] | None = None
    own_nms: dict[str, dict[str, Any]] = {}
    beta: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    vary: dict[str, Values] = {}
    tune: dict[str, Values] | None = None
    tune_seeds: Seeds | None = None
    metrics: Metrics | None = None
    test_size: tuple[Count, Count] | None = None
    protocol: str | None = None
    plus_one: bool | None = None
    max_detections: Count | None = None
    options: dict[str, Any] = {}
    published: list[Published] = []


class Spec(StudyFile, kw_only=True):
    """The file's keys as the call has left them, and what only a call can say."""

    name: str
    file: StudyFile
    called_with: frozenset[str]  # the keys that the call set
    data: Path | None
    work_dir: Path
    call_weights: dict[str, Any] = {}  # on top of `weights`, which may spell a loss otherwise
    tune_only: bool = False
    sweep_nms: bool = False
    threads: Count | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    command: str = ""

    @property
    def first_seeds(self) -> int:
        return FIRST_SEEDS if self.seeds == "auto" else self.seeds

    @property
    def seed_cap(self) -> int | None:
        """``None`` unless seeds are added while they can decide something."""
        return (self.max_seeds or DEFAULT_MAX_SEEDS) if self.seeds == "auto" else None


def read_spec(
    study: str | Path,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    **call: Any,
) -> Spec:
    """``call`` has the keywords of :func:`mmdet_diou.ablation.ablate`; ``None`` is not given."""
    path = find(str(study), kind="study").resolve()
    file = read_study_file(path)
    allow_imports_beside(path)  # also for a formula that is named as module:name
    import_custom_modules({"custom_imports": file.custom_imports}, beside=path)
    call = {key: value for key, value in call.items() if value is not None}
    for key in ("losses", "nms"):
        if isinstance(call.get(key), str):
            call[key] = call[key].replace(",", " ").split()
    for key in {"vary", "tune"} & call.keys():
        call[key] = {name: _listed(values) for name, values in call[key].items()}
    folder = Path(data).expanduser().resolve() if data else None
    default_name = f"{path.stem}_{folder.name}" if folder else path.stem
    content = {
        **msgspec.structs.asdict(file),
        **call,
        "weights": file.weights,
        "call_weights": dict(call.get("weights", {})),
        "options": {**file.options, **call.get("options", {})},
        "name": path.stem,
        "file": file,
        "called_with": frozenset(key for key, value in call.items() if value),
        "data": folder,
        "work_dir": Path(work_dir).expanduser() if work_dir else work_dirs(folder) / default_name,
    }
    spec = _converted(content, Spec, "ablate")
    check_margin(spec.margin / 100)
    check_options(spec.protocol, "iou", spec.max_detections or 100)
    if spec.seeds != "auto" and (call.get("max_seeds") or (file.max_seeds and "seeds" not in call)):
        raise UserError("--max-seeds is the cap of `--seeds auto`. Add that, or give --seeds N.")
    return spec


def read_study_file(path: Path) -> StudyFile:
    """A detector's config is a study with default keys."""
    content = read_file(path).to_dict()
    if "model" in content:
        return StudyFile(base=str(path))
    content = {key: value for key, value in content.items() if not key.startswith("_")}
    _check_keys(content, StudyFile.__struct_fields__, f"{path}: a study")
    file = _converted(content, StudyFile, path)
    known = ("imports", "allow_failed_imports")
    _check_keys(file.custom_imports, known, f"{path}: custom_imports")
    for table in file.published:
        for name, figures in table.rows.items():
            if len(figures) != len(table.columns):
                raise UserError(f"{path}: the published row {name!r} needs a figure a column.")
    if (beside_study := path.parent / file.base).is_file():
        file.base = str(beside_study)
    return file


def _check_keys(content: Mapping[str, Any], known: Collection[str], owner: str) -> None:
    for key in content:
        if key not in known:
            raise UserError(f"{owner} has no key {key!r}. {suggest(key, known)}")


def _listed(values: Any) -> list[Any]:
    """Also a range, a NumPy array or a lone value."""
    if isinstance(values, str | Mapping) or not isinstance(values, Collection):
        values = [values]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


Keys = TypeVar("Keys", bound=StudyFile)


def _converted(content: dict[str, Any], kind: type[Keys], source: object) -> Keys:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{source}: {str(error).replace('$.', '')}.") from None
