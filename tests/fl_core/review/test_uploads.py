from types import SimpleNamespace

import pytest

from fl_core.review.uploads import largest_upload, upload_size
from testbed.toy import make_job


@pytest.mark.parametrize("parameters", [1, 2, 9, 1000])
def test_no_width_takes_an_upload_over_the_largest(parameters):
    job, layout = make_job(), SimpleNamespace(moving=parameters, parameters=parameters)
    assert max(upload_size(job, parameters, width) for width in range(1, 33)) <= largest_upload(job, layout)
