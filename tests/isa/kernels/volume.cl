// Image queries, a 3-D sampler, media blocks and typed writes.
kernel void volume(read_only image3d_t cube, read_only image2d_t flat, write_only image2d_t out, sampler_t sampler) {
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  float4 texel = read_imagef(cube, sampler, (float4)(at.x, at.y, get_image_depth(cube), 0));
  uint2 block = intel_sub_group_block_read2(flat, (int2)(get_group_id(0), 0));
  intel_sub_group_block_write(out, (int2)(get_group_id(0), 0), block.x + block.y);
  write_imagef(out, at, texel);
}
