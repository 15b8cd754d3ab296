import { LabIcon } from '@jupyterlab/ui-components';

/** RayLab's icon: a circle that is connected to three workers. */
export const rayIcon = new LabIcon({
  name: 'raylab:ray',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3 jp-icon-selectable" fill="#616161">
      <circle cx="5" cy="12" r="3.5"/>
      <rect x="16" y="2" width="6" height="5.5" rx="1"/>
      <rect x="16" y="9.25" width="6" height="5.5" rx="1"/>
      <rect x="16" y="16.5" width="6" height="5.5" rx="1"/>
      <path d="M7 11h10v2H7zM6 10l10.5-6.4 1 1.7L7 11.7zM6 14l10.5 6.4 1-1.7L7 12.3z"/>
    </g>
  </svg>`
});
