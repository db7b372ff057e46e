import pytest

from flightrec.evidence.signatures import SIGNATURES, advice_for, find_signature, has_error, is_device_error


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.keyword)
def test_each_signature_is_the_answer_for_its_own_sample(signature):
    assert find_signature(signature.sample) is signature
    assert has_error(signature.sample, signature.kind)


@pytest.mark.parametrize("line", ["step 40 loss 1.4", "checksum aGXidW8=", "Connection established", ""])
def test_an_ordinary_line_is_no_known_error(line):
    assert find_signature(line) is None
    assert not is_device_error(line)
    assert advice_for(line, "gpu7") == ""


def test_advice_about_a_broken_gpu_names_the_host():
    assert "`dmesg` on gpu7" in advice_for("CUDA error: uncorrectable ECC error encountered", "gpu7")


def test_every_error_that_has_advice_about_a_gpu_is_a_device_error():
    about_gpus = [signature for signature in SIGNATURES if "GPU" in signature.advice]

    assert about_gpus
    assert all(is_device_error(signature.keyword) for signature in about_gpus)
