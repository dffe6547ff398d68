// What llama.cpp makes of a file. Usage: oracle MODEL LOGITS [TEXT…]
// It prints each text's tokens, then the end tokens, then each token's bytes. The logits are of a fixed text.

#include <llama.h>
#include <stdio.h>
#include <string.h>

enum { LENGTH = 48, ROOM = 4096 };

static void print_tokens(const struct llama_vocab *vocabulary, const char *text) {
    llama_token tokens[ROOM];
    int count = llama_tokenize(vocabulary, text, strlen(text), tokens, ROOM, true, true);
    for (int at = 0; at < count; at++) printf("%d ", tokens[at]);
    puts("");
}

static void print_vocabulary(const struct llama_vocab *vocabulary) {
    int size = llama_vocab_n_tokens(vocabulary);
    for (int id = 0; id < size; id++) {
        if (llama_vocab_is_eog(vocabulary, id)) printf("%d ", id);
    }
    puts("");
    for (int id = 0; id < size; id++) {
        unsigned char piece[ROOM];
        int count = llama_token_to_piece(vocabulary, id, (char *)piece, ROOM, 0, false);
        for (int at = 0; at < count; at++) printf("%02x", piece[at]);
        printf(",");
    }
    puts("");
}

static int write_logits(struct llama_model *model, const char *path) {
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = 256;
    parameters.n_threads = parameters.n_threads_batch = 1;
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, parameters);
    if (!context) return 1;

    int size = llama_vocab_n_tokens(llama_model_get_vocab(model));
    FILE *out = fopen(path, "wb");
    for (int at = 0; at < LENGTH; at++) {
        llama_token token = 20 + at * 37 % 280;
        if (llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), size, out);
    }
    return fclose(out);
}

int main(int count, char **arguments) {
    ggml_backend_load_all();
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) return 1;
    for (int at = 3; at < count; at++) print_tokens(llama_model_get_vocab(model), arguments[at]);
    print_vocabulary(llama_model_get_vocab(model));
    return write_logits(model, arguments[2]);
}
