import pytest

from fedsurv.errors import InputError
from fedsurv.study import load_study
from support import STUDY


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method.epsilom=1", "method.epsilom: unknown key"),
        ("method.epsilon=0", "epsilon must be at least"),
        ("method.epsilon=nan", "method.epsilon"),
        ("method.name=sgd", "name must be one of syndsurv, syndsurv-joint, fedavg"),
        ("method.model=forest", "choose from cox"),
        ("outcome.horizon=4000", "horizon must not be later than max_time"),
        ('outcome.censored_values=["dead"]', "'dead' is listed twice"),
        ("outcome.entry=start", "delayed entry"),
        ("covariates.age.typical=[0, 50]", "covariates.age: typical must be"),
        ("covariates.days.range=[0, 1]", "'days' is given two roles"),
        ("format=2", "upgrade fedsurv"),
        ("epsilon", "expected KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(study_file, override, message):
    with pytest.raises(InputError, match=message):
        load_study(study_file, [override])


def test_changing_the_method_drops_only_the_old_methods_keys(study_file):
    study_file.write_text(STUDY + 'epsilon = 3\nmodel = "deephit"\n')
    assert load_study(study_file, ["method.name=fedavg"]).method.model == "deephit"
    with pytest.raises(InputError, match="epsilon: unknown key"):
        load_study(study_file, ["method.name=fedavg", "method.epsilon=2"])


def test_the_hash_follows_the_settings_and_not_the_layout(study_file):
    plain = load_study(study_file).hash
    study_file.write_bytes(
        b"\xef\xbb\xbf# agreed\r\n" + (STUDY + "epsilon = 1\n").replace("\n", "\r\n").encode()
    )
    assert load_study(study_file).hash == plain
    assert load_study(study_file, ["method.epsilon=1.5"]).hash != plain
