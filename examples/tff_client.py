"""Runs an unchanged TensorFlow Federated 0.87 program against the executor service.

Start `secure-agg executor-service --listen 127.0.0.1:8000` in this project's environment. Then, in
TFF's own: `python examples/tff_client.py 127.0.0.1:8000`.
"""

import sys

import grpc
import numpy as np
import tensorflow_federated as tff


def use_service(address: str) -> None:
    """Sends every later call of a TFF computation to the service."""
    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])

    def connect(cardinalities):
        executor = tff.framework.RemoteExecutor(tff.framework.RemoteExecutorGrpcStub(channel))
        executor.set_cardinalities(cardinalities)
        return executor

    context = tff.framework.SyncExecutionContext(
        tff.framework.ResourceManagingExecutorFactory(connect),
        transform_args=tff.tensorflow.transform_args,
        transform_result=tff.tensorflow.transform_result,
    )
    tff.framework.set_default_context(context)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: tff_client.py HOST:PORT")
    use_service(sys.argv[1])

    @tff.federated_computation(tff.FederatedType(np.int32, tff.CLIENTS))
    def total(counts):
        return tff.federated_secure_sum(counts, max_input=100)

    print(total([3, 14, 15, 92, 65]))
