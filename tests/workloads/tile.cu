// nvcc -fatbin -Xfatbin=-compress-all --compress-mode=size|speed -gencode=arch=compute_N,code=sm_N (75, 90, 120)
__global__ void tiled(float *values, int *order) {
  __shared__ float tile[10000];
  float own[100];
  for (int i = 0; i < 100; i++)
    own[order[i]] = tile[order[i]] = values[i];
  __syncthreads();
  values[threadIdx.x] = tile[threadIdx.x] + own[order[0]];
}
