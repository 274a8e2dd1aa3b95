"""What is known about TensorFlow's operations, beyond what their definitions say."""

import re


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))


RANDOM = _any_of("""
    Random(Uniform|UniformInt|StandardNormal|Gamma|Poisson|PoissonV2|Shuffle|Crop) Multinomial
    (Parameterized)?TruncatedNormal SampleDistortedBoundingBox(V2)?
    (All|Uniform|LogUniform)CandidateSampler
""")
"""Stateful operations whose only state is a random stream, which a seed may fix."""

TRANSIENT = _any_of("""
    If While Case StatefulPartitionedCall Assert CheckNumerics(V2)? PrintV2 Print Timestamp Empty
    DeepCopy GuaranteeConst DeviceIndex NonDeterministicInts StatelessRandomGetAlg
    (Read|Assign|AssignAdd|AssignSub)VariableOp VarIsInitializedOp VariableShape DisableCopyOnRead
    DestroyResourceOp Resource(Sparse)?Apply\\w+ ResourceScatter\\w+ ResourceGather(Nd)?
    ResourceStridedSliceAssign ResourceCountUpTo RngSkip RngReadAndSkip
    Stateful(Uniform|UniformInt|UniformFullInt|StandardNormal|StandardNormalV2)
    Stateful(TruncatedNormal|RandomBinomial)
    (Tensor|TensorSlice|SparseTensorSlice|Range|List|Reduce|GroupByReducer)Dataset
    DummySeedGenerator ShuffleDatasetV3
    DatasetToSingleElement AnonymousIteratorV3 MakeIterator IteratorGetNext(Sync|AsOptional)?
    AnonymousHashTable AnonymousMutable(HashTable|HashTableOfTensors|DenseHashTable)
    LookupTable(Find|Insert|Remove|Import|Export|Size)V2 InitializeTable(V2|FromDataset)
""")
"""Stateful operations that keep nothing once a run has ended."""

LASTING = _any_of("""
    VarHandleOp Variable(V2)? TemporaryVariable HashTable(V2)?
    Mutable(HashTable|HashTableOfTensors|DenseHashTable)(V2)?
    Iterator(V2)? OneShotIterator AnonymousIterator(V2)? Iterator(To|From)StringHandle(V2)?
    Anonymous(SeedGenerator|RandomSeedGenerator|MemoryCache)
    Dummy(MemoryCache|IterationCounter)
    Delete(Iterator|SeedGenerator|RandomSeedGenerator|MemoryCache)
    ShuffleDatasetV2 ShuffleAndRepeatDatasetV2 GlobalShuffleDataset RandomDataset(V2)?
    GeneratorDataset CacheDataset(V2)? TensorArray\\w* Stack(Push|Pop|Close)?V2
    (FIFO|PaddingFIFO|Priority|RandomShuffle)QueueV2
    Queue(Enqueue|EnqueueMany|Dequeue|DequeueMany|DequeueUpTo|Size|Close|IsClosed)V2
    MutexV2 MutexLock ConsumeMutexLock (Learned|ThreadUnsafe)UnigramCandidateSampler
    Add(Many)?SparseToTensorsMap TakeManySparseFromTensorsMap
""")
"""Operations that stay within memory, but may leave state in the session that ran them."""

TEXT = _any_of("""
    String(Format|Join|Length|Lower|Upper|NGrams|Split|SplitV2|Strip|ToNumber)
    StringToHashBucket(Fast|Strong)? AsString Substr ReduceJoin UnsortedSegmentJoin Fingerprint
    (Static)?Regex(Replace|FullMatch) Unicode(Decode|DecodeWithOffsets|Encode|Transcode)
    Decode(Base64|Raw|PaddedRaw|CSV|Compressed|JSONExample|Image|Png|Jpeg|AndCropJpeg|Gif|Bmp|Wav)
    Decode(WebP|Jxl) Encode(Base64|Png|Jpeg|JpegVariableQuality|Wav) ExtractJpegShape
    Parse(Single)?(Sequence)?Example(V2)? ParseExampleDataset(V2)? ParseTensor
    DeserializeManySparse SparseCrossV2 RaggedCross RaggedTensorToTensor SdcaFprint
    (Dense|Sparse)To(Dense|Sparse)SetOperation Einsum DataFormat(DimMap|VecPermute)
    GatherNd ScatterNd\\w* TensorScatter\\w+ PreventGradient (Ref)?Enter DestroyTemporaryVariable
    ExtractGlimpse(V2)? ImageProjectiveTransformV[23] ScaleAndTranslate(Grad)?
    PartitionedCall CompositeTensorVariant(From|To)Components
    InitializeTable LookupTable(Find|Insert|Import|Export|Size)
    (Options|Model|Optimize|Finalize|Rewrite)Dataset OptimizeDatasetV2 DatasetCardinality
    Parallel(Map|Batch|Filter|Interleave)Dataset(V[234])? LegacyParallelInterleaveDatasetV2
""")
"""Stateless operations that take strings, and never treat one as a path, an address or code."""
