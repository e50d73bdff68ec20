from tta4sr import prepare
from tta4sr.data.dataset import Dataset
from tta4sr.ingest.events import read_events
from tta4sr.ingest.histories import read_histories
from tta4sr.ingest.options import LogOptions

SECOND = 10**9
NOON = 1_699_963_200  # 2023-11-14T12:00:00Z


def write(folder, content, name="log.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def as_csv(rows, header="user,item,time"):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def histories(path, **options):
    found = read_histories(str(path), LogOptions(**options))
    table = found.table(0, len(found.items))
    return dict(zip(table["user_id"].to_pylist(), table["items"].to_pylist(), strict=True))


def times(path, **options):
    return read_events(str(path), LogOptions(**options)).table["time"].to_list()


def prepared(log, folder, **options):
    prepare(log, out=folder / "dataset", **{"split": "last"} | options)
    return Dataset.open(str(folder / "dataset"))


def sequences(dataset):
    rows = dataset.read(["user_id", "items"]).to_pylist()
    return {row["user_id"]: [dataset.item_ids[index] for index in row["items"]] for row in rows}
