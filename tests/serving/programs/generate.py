"""Has vLLM generate eight tokens for each of a few prompts, of which the longest needs several passes."""

import json
import sys

if __name__ == "__main__":
    from vllm import LLM, SamplingParams

    llm = LLM(sys.argv[1], enforce_eager=True, max_model_len=4096, max_num_batched_tokens=1024, max_num_seqs=16)
    prompts = [{"prompt_token_ids": [1] * length} for length in (16, 512, 3000)]
    outputs = llm.generate(prompts, SamplingParams(max_tokens=8, ignore_eos=True, detokenize=False), use_tqdm=False)
    with open(sys.argv[2], "w") as file:
        json.dump([len(output.outputs[0].token_ids) for output in outputs], file)
