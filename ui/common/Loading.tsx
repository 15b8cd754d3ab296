import * as React from 'react';

import { ProblemView } from './parts';
import type { Loaded } from './polling';

export function Loading<T>(props: {
  of: Loaded<T>;
  text?: string;
  children: (value: T) => React.ReactNode;
}): React.ReactNode {
  const { value, problem } = props.of;
  if (problem) {
    return <ProblemView problem={problem} />;
  }
  if (value === undefined) {
    return <p className="raylab-Quiet">{props.text ?? 'Loading…'}</p>;
  }
  return props.children(value);
}
