//! Recurrent networks. Their weights' size is exact. The real cuDNN says nothing of their other memory without a
//! device, so that is what the computation itself needs.

use gpualloc_sim_machine::note;

use crate::behaviours::{Call, SUCCESS};

const BAD_PARAMETER: usize = 2000;
const TRAINING: usize = 1;

/// From the arguments of `cudnnSetRNNDescriptor_v8`.
struct Network {
    gates: usize,
    has_bias: bool,
    directions: usize,
    data_type: usize,
    inputs: usize,
    hidden: usize,
    /// Fewer than `hidden` if the state is projected.
    outputs: usize,
    layers: usize,
}

/// The rows and columns of a matrix or a bias. Zeros stand for one that is absent.
type Extents = [usize; 2];

impl Network {
    fn of(handle: usize) -> Option<Self> {
        let set = Call::remembered(handle)?;
        Some(Self {
            // Two kinds of plain cell, LSTM and GRU.
            gates: *[1, 1, 4, 3].get(set.number(3))?,
            has_bias: set.number(4) != 0,
            directions: 1 + set.number(5),
            data_type: set.number(7),
            inputs: set.number(10),
            hidden: set.number(11),
            outputs: Some(set.number(12)).filter(|&size| size != 0).unwrap_or(set.number(11)),
            layers: set.number(13),
        })
    }

    fn element_bytes(&self) -> usize {
        match self.data_type {
            0 => 4,
            1 => 8,
            _ => 2,
        }
    }

    /// The matrices of one direction of one layer, in the order of cuDNN's numbers for them, and then their biases.
    fn parts(&self, layer: usize) -> Vec<Extents> {
        let inputs = if layer < self.directions { self.inputs } else { self.outputs * self.directions };
        let matrices = [inputs, self.outputs].into_iter().flat_map(|columns| vec![[self.hidden, columns]; self.gates]);
        let projection = if self.outputs < self.hidden { [self.outputs, self.hidden] } else { [0, 0] };
        let bias = if self.has_bias { [self.hidden, 1] } else { [0, 0] };
        matrices.chain([projection]).chain(vec![bias; 2 * self.gates]).chain([[0, 0]]).collect()
    }

    fn bytes_of(&self, parts: &[Extents]) -> usize {
        parts.iter().map(|[rows, columns]| rows * columns * self.element_bytes()).sum()
    }

    fn bytes_before(&self, layer: usize) -> usize {
        (0..layer).map(|earlier| self.bytes_of(&self.parts(earlier))).sum()
    }
}

impl Call {
    /// `cudnnGetRNNWeightSpaceSize(handle, network, *bytes)`.
    pub fn weight_space(self) -> usize {
        let Some(network) = Network::of(self.word(2)) else { return BAD_PARAMETER };
        self.put(3, network.bytes_before(network.layers * network.directions))
    }

    /// `cudnnGetRNNWeightParams(handle, network, layer, bytes, space, number, matrix, *address, bias, *address)`.
    pub fn weight_parts(self) -> usize {
        let Some(network) = Network::of(self.word(2)) else { return BAD_PARAMETER };
        let (parts, start) = (network.parts(self.number(3)), self.word(5) + network.bytes_before(self.number(3)));
        for (place, argument) in [(self.number(6), 7), (self.number(6) + parts.len() / 2, 9)] {
            let Some(&[rows, columns]) = parts.get(place) else { return BAD_PARAMETER };
            Call::of(&[self.word(argument), network.data_type, rows, columns]).remember();
            self.put(argument + 1, if rows == 0 { 0 } else { start + network.bytes_of(&parts[..place]) });
        }
        SUCCESS
    }

    /// `cudnnGetTensorNdDescriptor(tensor, room, *type, *count, extents, strides)`. Only the weights' are known.
    pub fn weight_extents(self) -> usize {
        let Some(set) = Call::remembered(self.word(1)) else { return crate::gap("cudnnGetTensorNdDescriptor", 3000) };
        let [rows, columns] = [3, 4].map(|argument| set.number(argument) as i32);
        for (argument, values) in [(5, [1, rows, columns]), (6, [rows * columns, columns, 1])] {
            self.items(argument, self.number(2)).iter_mut().zip(values).for_each(|(place, value)| *place = value);
        }
        self.put(3, set.number(2) as u32) | self.put(4, if rows == 0 { 0i32 } else { 3 })
    }

    /// `cudnnGetRNNTempSpaceSizes(handle, network, mode, input, *workspace, *reserve)`.
    pub fn temporary_space(self) -> usize {
        let Some((network, input)) = Network::of(self.word(2)).zip(Call::remembered(self.word(4))) else {
            return BAD_PARAMETER;
        };
        note(c"recurrent");
        // For each token and direction, a layer has its gates, its cell and its output. A backward pass needs those of
        // all layers, and works on the gradients of one layer's at a time.
        let tokens = input.number(4) * input.number(5);
        let layer_bytes = tokens * network.directions * (network.gates + 2) * network.hidden * network.element_bytes();
        self.put(5, layer_bytes)
            | self.put(6, if self.number(3) == TRAINING { network.layers * layer_bytes } else { 0 })
    }
}
