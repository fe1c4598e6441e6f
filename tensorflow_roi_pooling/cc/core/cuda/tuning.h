// The thresholds that choose a CUDA kernel and its launch shape.
//
// Times are microseconds on an H100, for workloads in docs/performance.md. They
// lie on either side of a threshold; its exact place between them is a guess.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_TUNING_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_TUNING_H_

#include <cstdint>

namespace tf_roi::cuda {

// Which kernel.

// sensitive_forward needs blocks enough, each must skip few boxes of other
// images, and the boxes must read about as much as is copied. ps_roi_pooling
// takes 21 against 31; with samples for cells, it took 56 against 35.
constexpr int32_t kSensitiveLeastChannels = 256;
constexpr int32_t kSensitiveMostImages = 16;
constexpr int32_t kSensitiveMostCellsPerOutput = 16;

// The cells in a bin of a box that covers the map. pool_fine, with 1371, takes
// 307 in large_bin_forward against 689; pool_train, with 48, 242 against 88.
constexpr int32_t kLargeBinLeastCells = 256;

// Fewer outputs are done soonest all at once. pool_test with 3 channels, 294000
// outputs, takes 20 in pool_forward against 13; pool_train with 67 channels,
// 3.4 million, 36 against 89.
constexpr int32_t kPoolLeastOutputs = 500000;

// A block of staged_pool_forward must skip few boxes of other images, and with
// many boxes to an image L1 has the time to fill. On an H200, saving the
// argmax, pool_clustered takes 31 against 38, and pool_train 89 against 93.
constexpr int32_t kStagedMostImages = 32;
constexpr int32_t kStagedMostBoxesPerImage = 512;

// Large tiles leave a small call too few blocks. With 3 channels, fpn_box,
// 602000 outputs, takes 112 in few_channel_backward against 160; align_small,
// 44000, 87 against 23.
constexpr int32_t kFewChannelsMost = 4;
constexpr int32_t kFewChannelLeastOutputs = 400000;
// Small tiles make too many blocks of a large image, however few the outputs.
// Only this counts in a volume. With one channel and 32^3 bins, 9.4 million
// cells take 955 against 2675, and 147000 take 989 against 501.
constexpr int32_t kFewChannelLeastCells = 1000000;

// One warp's worth. align_c4 in float16 takes 296 against 521.
constexpr int32_t kProductLeastChannels = 64;

// The forward kernels' shapes.

// A map up to this size is fetched whole into L2, and read by whole warps:
// align_small takes 18.5 against 20.2.
constexpr int32_t kMeanSmallMapBytes = 16 << 20;
// Narrower slices keep more of a large map in L2. align_c4 takes 374, 331 and
// 433 with 8, 16 and 32 lanes.
constexpr int32_t kMeanLargeMapLanes = 16;
// A thread walks down more bins once the call has so many threads. train_box
// takes 71, 73 and 89 with walks of 7, 4 and 2.
constexpr int32_t kMeanThreadsPerProcessor = 1024;
// Up to so many waves of blocks, a tall box gets two. train_mask takes 39
// against 47; fpn_mask, at more than 4 waves, 208 against 200.
constexpr int32_t kMeanSplitMostWaves = 2;
// From so many bins, short patches prefetch their cells. train_mask, with 196,
// takes 31 against 41, and 35 with 5 rows; train_box, with 49, 78 against 72.
constexpr int32_t kMeanPrefetchLeastBins = 100;
constexpr int32_t kMeanPrefetchMostRows = 8;

// With one sample, train_mask takes 31 with 32 and 29 with 64; align_small 14
// with 64 and 16 with 128.
constexpr int32_t kOneSampleWarpsPerProcessor = 64;
// With one sample, train_box in float16 takes 26 with 16, and 29 with 32.
constexpr int32_t kOneSampleSlicePacks = 16;

// How the backward pass is cut into pieces.

// A call with fewer bins skips the preparing kernel, which takes 3 or more.
constexpr int32_t kLeastIndexedBins = 256;

// The slots for each block that the GPU runs at once. train_box takes 158, 137,
// 141 and 173 with 75, 100, 125 and 500; in float16 with covering boxes, 174
// with 100 and 146 with 125.
constexpr int32_t kSlotsPerBlockPercent = 125;
// A volume's bins pile up in depth, which makes its tiles less even. So it gets
// so many times the slots, and the groups of gather_backward. Clustered, volume
// takes 530 with 1 and 354 with 2.
constexpr int32_t kVolumeSpread = 2;
// Enough for those slots on an H100, which need 27 MB for 256 channels.
constexpr int32_t kMostPartialBytes = 32 << 20;

// The least work of a piece. Smaller ones cost more to add up than they save.
// train_mask and few_boxes take 143 and 84 with 48 bins, 131 and 86 with 96,
// and 133 and 90 with 160.
constexpr int32_t kLeastPieceBins = 96;
// align_small with 67 channels takes 37 with 12, and 29 with 24.
constexpr int32_t kLeastPieceBinsPerGroup = 24;
// Zero-padded ps_roi_align takes 53 with 32 boxes, and 74 with 64.
constexpr int32_t kLeastPieceBoxes = 24;
// train_box in float16, evenly spread, takes 88 with 64, and 120 with 128.
constexpr int32_t kProductLeastPieceBins = 64;
// On an H200, zero-padded pool_fine takes 92 with 96, and 88 with 192.
constexpr int32_t kLargeTileLeastPieceBins = 192;
// image_crops takes 101 with 512, and 104 with 2048.
constexpr int32_t kLeastPieceSamples = 512;

// The backward kernels' shapes.

// With less, 16 bytes of sums to a thread would leave fewer than 12 warps.
// Where there is more, 8 bytes are slower: fpn_box takes 571 against 483.
constexpr int32_t kAmpleSharedBytes = 160 << 10;
// A tile gets more groups until the call has so many threads. pool_train takes
// 130, 109 and 128 with 1024, 2048 and 4096.
constexpr int32_t kGatherThreadsPerProcessor = 2048;
// align_small in max mode takes 115 with 4, and 100 with 8, on an H200.
constexpr int32_t kGatherMostGroups = 8;
// Wider groups share a list among more channels. On an H200, pool_clustered
// takes 41 with 2, and 55 with 8; pool_test takes 157 with either.
constexpr int32_t kDeepPoolingGroups = 2;
// On an H200, pool_fine takes 91 in large tiles against 112, and with 128
// channels 56 against 80. pool_train, with more bins than cells, takes 107
// against 94.
constexpr int32_t kLargeTileLeastChannels = 128;

// With so many tiles, one warp takes the channels in turn. fpn_box in float16
// takes 325 against 529.
constexpr int32_t kSparseTilesPerProcessor = 32;
// The bins that such a warp keeps. fpn_mask in float16 takes 253, 239 and 267
// with 128, 160 and 224.
constexpr int32_t kProductListBins = 160;

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_TUNING_H_
