"""Which columns of a table the `text` loader reads, as the recipe names or ignores them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data import parquet
from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import Column, Record, plain_name, read_records
from toolchain.worker.data.stray_inputs import require_no_stray_input

ReadClass = Callable[[str, str], int | None]  # takes the cell, and where it stands
_IF_MISSING = (
    "Add it, name your own column as in `data.args.columns: {%s: ...}`, or leave the file out of "
    "the data."
)


class Choice(NamedTuple):
    """`data.args.columns` and `data.args.ignore_columns`."""

    named: Mapping[str, str]
    ignored: Collection[str]

    def of(self, column: Column) -> Column:
        if own := next((self.named[it] for it in column.names if it in self.named), None):
            advice = "Correct `data.args.columns`, or leave the file out of the data."
            return Column((own,), True, column.is_text, advice)
        taken = {*map(plain_name, (*self.ignored, *self.named.values()))}
        names = tuple(it for it in column.names if plain_name(it) not in taken)
        if column.is_required:
            return Column(
                names or column.names, True, column.is_text, _IF_MISSING % column.names[0]
            )
        return column._replace(names=names)

    def records(
        self, file: File, columns: Sequence[Column], beside: Collection[str] = ()
    ) -> list[Record]:
        """Refuses any other column that looks like an input, but for those in `beside`."""
        if unread := [it for it in self.named if not any(it in each.names for each in columns)]:
            read = ", ".join(it.names[0] for it in columns)
            raise RecipeMismatch(
                f"data.args.columns names `{unread[0]}`, and this task reads only {read}. "
                "Correct or remove it."
            )
        records = read_records(file, [*map(self.of, columns)])
        others = defaultdict(list)
        for name, cell in (it for record in records for it in record.others.items()):
            others[name].append(cell)
        pairs = [at for at, it in enumerate(columns) if "text_pair" in it.names]
        lacks_pairs = bool(pairs) and not any(it.values[pairs[0]] for it in records)
        left_out = {*map(plain_name, (*self.ignored, *beside))}
        require_no_stray_input(file.id, others, left_out, could_be_the_pair=lacks_pairs)
        return records

    def class_reader(self, file: File, column: Column, model: ClassNames) -> ReadClass:
        """A data set may number its classes otherwise than the model, as CoNLL-2003 does."""
        stored = parquet.stored_classes(file) if parquet.is_parquet(file) else {}
        by_name = {plain_name(name): it for name, it in stored.items()}
        own = next(
            (by_name[it] for it in map(plain_name, self.of(column).names) if it in by_name), []
        )
        if not own:
            return model.index
        named = {str(at): model.named(name) for at, name in enumerate(own)}
        known = ({} if None in named.values() else named) | {parquet.NO_CLASS: None}
        return lambda cell, where: known[cell] if cell in known else model.index(cell, where)
