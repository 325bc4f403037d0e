# The scripted engine under the name `sglang`. The build context is tests/support; the pod mounts models at /opt/hub.
ARG BASE
FROM ${BASE}
USER 0
RUN printf '#!/bin/sh\nPYTHONPATH=/opt/scripted exec python3 -m tests.support.scripted_engine "$@"\n' > /opt/venv/bin/sglang \
 && chmod 755 /opt/venv/bin/sglang
ENV HF_HUB_CACHE=/opt/hub HF_HUB_OFFLINE=1
COPY models.py processes.py waiting.py /opt/scripted/tests/support/
COPY scripted_engine /opt/scripted/tests/support/scripted_engine
