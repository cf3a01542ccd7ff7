import time


def wait_for(condition, what="the condition", timeout=60, every=0.02):
    """Returns the first true result of `condition`. An AssertionError from it counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        failure = None
        try:
            if result := condition():
                return result
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}") from failure
        time.sleep(every)
