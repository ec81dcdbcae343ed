"""The ClientApp as Flower's SuperNode loads it. ``--node-config`` names the study and the table."""

from pathlib import Path

from flwr.app import ConfigRecord, Context, Message

from fedsurv.cohort import read_cohort
from fedsurv.errors import InputError
from fedsurv.protocol import Refusal, Refused, study_hash_of
from fedsurv.study import Syndsurv, load_study
from fedsurv_client.app import build_app
from fedsurv_client.operations import Holding


def _holding(message: Message, context: Context) -> Holding:
    try:
        study = load_study(Path(str(context.node_config["study"])))
        if study_hash_of(message) != study.hash:
            raise Refused(Refusal.OTHER_STUDY)
        if isinstance(study.method, Syndsurv) and study.method.generator == "paper":
            raise Refused(Refusal.POLICY)
        # Each message gets a new process, and a second upload with new noise would double the cost.
        if made := context.state.config_records.get(study.hash):
            assert isinstance(made["upload"], bytes)
            return Holding(study, made["upload"])
        holding = Holding.prepare(study, read_cohort(study, Path(str(context.node_config["table"]))).cohort)
    except (InputError, KeyError) as error:
        raise Refused(Refusal.BAD_TABLE) from error
    if isinstance(holding.source, bytes):
        context.state[study.hash] = ConfigRecord({"upload": holding.source})
    return holding


app = build_app(_holding)
